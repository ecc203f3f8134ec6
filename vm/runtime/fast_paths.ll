; What every compiled module inlines: allocation, reference counts, the stack check and polls.
; `vm/runtime/library.py` fills in the byte offsets of the context's fields, and the limits.

define internal ptr @allocate(ptr %context, i32 %site, i64 %bytes) alwaysinline #0 {
  %is_small = icmp ule i64 %bytes, $SMALL_BYTES
  br i1 %is_small, label %small, label %refill
small:
  %lists = getelementptr i8, ptr %context, i64 $FREE_LISTS
  %list = getelementptr i8, ptr %lists, i64 %bytes
  %cell = load ptr, ptr %list
  %has_cell = icmp ne ptr %cell, null
  %has_cell.mostly = call i1 @llvm.expect.i1(i1 %has_cell, i1 true)
  br i1 %has_cell.mostly, label %reuse, label %carve
reuse:
  %rest = load ptr, ptr %cell
  store ptr %rest, ptr %list
  ret ptr %cell
carve:
  %next.at = getelementptr i8, ptr %context, i64 $NEXT_BYTE
  %end.at = getelementptr i8, ptr %context, i64 $CHUNK_END
  %next = load ptr, ptr %next.at
  %end = load ptr, ptr %end.at
  %after = getelementptr i8, ptr %next, i64 %bytes
  %fits = icmp ule ptr %after, %end
  br i1 %fits, label %carved, label %refill
carved:
  store ptr %after, ptr %next.at
  ret ptr %next
refill:
  %fresh = call preserve_mostcc ptr @allocate_slowly(ptr %context, i32 %site, i64 %bytes)
  ret ptr %fresh
}

define internal ptr @reuse(ptr %context, i32 %site, i64 %bytes, ptr %cell) alwaysinline #0 {
  %is_empty = icmp eq ptr %cell, null
  br i1 %is_empty, label %new, label %old
new:
  %fresh = call ptr @allocate(ptr %context, i32 %site, i64 %bytes)
  ret ptr %fresh
old:
  ret ptr %cell
}

define internal void @deallocate(ptr %context, ptr %object, i64 %bytes) alwaysinline #0 {
  %is_small = icmp ule i64 %bytes, $SMALL_BYTES
  br i1 %is_small, label %small, label %large
small:
  %lists = getelementptr i8, ptr %context, i64 $FREE_LISTS
  %list = getelementptr i8, ptr %lists, i64 %bytes
  %rest = load ptr, ptr %list
  store ptr %rest, ptr %object
  store ptr %object, ptr %list
  ret void
large:
  call void @free_slowly(ptr %context, ptr %object, i64 %bytes)
  ret void
}

; The count is the low half of the header. It is 0 for a constant and negative for a kept object, and then stays so.
; One that reaches 2^31 reads as negative too.
define internal void @retain(i64 %word) alwaysinline #0 {
  %is_immediate = trunc i64 %word to i1
  br i1 %is_immediate, label %done, label %object
object:
  %at = inttoptr i64 %word to ptr
  %count = load i32, ptr %at
  %is_mortal = icmp sgt i32 %count, 0
  %is_mortal.mostly = call i1 @llvm.expect.i1(i1 %is_mortal, i1 true)
  br i1 %is_mortal.mostly, label %mortal, label %done
mortal:
  %more = add i32 %count, 1
  store i32 %more, ptr %at
  br label %done
done:
  ret void
}

; Drop a reference, unless it is the last: then say so, and leave the object to the caller.
define internal i1 @count_down(i64 %word) alwaysinline #0 {
  %is_immediate = trunc i64 %word to i1
  br i1 %is_immediate, label %lives, label %object
object:
  %at = inttoptr i64 %word to ptr
  %count = load i32, ptr %at
  %is_last = icmp eq i32 %count, 1
  br i1 %is_last, label %dies, label %shared
shared:
  %is_mortal = icmp sgt i32 %count, 1
  %is_mortal.mostly = call i1 @llvm.expect.i1(i1 %is_mortal, i1 true)
  br i1 %is_mortal.mostly, label %mortal, label %lives
mortal:
  %less = add i32 %count, -1
  store i32 %less, ptr %at
  br label %lives
lives:
  ret i1 false
dies:
  ret i1 true
}

define internal void @release(ptr %context, i64 %word) alwaysinline #0 {
  %is_dying = call i1 @count_down(i64 %word)
  br i1 %is_dying, label %dies, label %done
dies:
  %object = inttoptr i64 %word to ptr
  call preserve_mostcc void @destroy(ptr %context, ptr %object)
  br label %done
done:
  ret void
}

; Pause if the stack has passed the limit. The host also raises the limit when it wants a turn.
define internal void @check_stack(ptr %context, i32 %site) alwaysinline #0 {
  %limit.at = getelementptr i8, ptr %context, i64 $STACK_LIMIT
  %limit = load atomic ptr, ptr %limit.at monotonic, align 8
  %pointer = call ptr @llvm.stacksave.p0()
  %has_passed = icmp ult ptr %pointer, %limit
  br i1 %has_passed, label %slow, label %done
slow:
  call preserve_mostcc void @pause(ptr %context, i32 %site, i32 $PAUSED)
  br label %done
done:
  ret void
}

; A kernel's way to give the host its turn. The pool's threads never pause, but may be told to abandon their tasks.
define internal i1 @poll_host(ptr %context) alwaysinline #0 {
  %limit.at = getelementptr i8, ptr %context, i64 $STACK_LIMIT
  %limit = load atomic i64, ptr %limit.at monotonic, align 8
  %is_called = icmp slt i64 %limit, 0
  %is_called.rarely = call i1 @llvm.expect.i1(i1 %is_called, i1 false)
  br i1 %is_called.rarely, label %called, label %done
called:
  %is_abandoned = icmp eq i64 %limit, $ABANDON_TASKS
  br i1 %is_abandoned, label %abandon, label %yield
abandon:
  ret i1 true
yield:
  call preserve_mostcc void @pause(ptr %context, i32 0, i32 $POLLED)
  br label %done
done:
  ret i1 false
}

; A kernel's operand without gaps, but along the axes whose bits are set: itself, or a copy that `drop_compact` frees.
define internal i64 @compact(ptr %context, i32 %site, i64 %tensor, i64 %axes) alwaysinline #0 {
  %header = inttoptr i64 %tensor to ptr
  %data.at = getelementptr i8, ptr %header, i64 $TENSOR_DATA
  %data = load ptr, ptr %data.at
  %has_gaps = icmp eq ptr %data, null
  br i1 %has_gaps, label %copy, label %same
copy:
  %new = call i64 @without_gaps(ptr %context, i32 %site, i64 %tensor, i64 %axes) cold
  ret i64 %new
same:
  ret i64 %tensor
}

define internal void @drop_compact(ptr %context, i64 %compact, i64 %tensor) alwaysinline #0 {
  %is_copy = icmp ne i64 %compact, %tensor
  br i1 %is_copy, label %drop, label %done
drop:
  call void @release_object(ptr %context, i64 %compact) cold
  br label %done
done:
  ret void
}

; The tensor whose sizes and data say where the elements of this one lie: itself, or the store of a window with gaps.
define internal i64 @room_of(i64 %tensor) alwaysinline #0 {
  %header = inttoptr i64 %tensor to ptr
  %data.at = getelementptr i8, ptr %header, i64 $TENSOR_DATA
  %owner.at = getelementptr i8, ptr %header, i64 $TENSOR_OWNER
  %data = load ptr, ptr %data.at
  %owner = load i64, ptr %owner.at
  %has_gaps = icmp eq ptr %data, null
  %room = select i1 %has_gaps, i64 %owner, i64 %tensor
  ret i64 %room
}

define internal void @prefetch(ptr %address) alwaysinline #0 {
  call void @llvm.prefetch.p0(ptr %address, i32 1, i32 3, i32 1)
  ret void
}

define internal ptr @fault_values(ptr %context) alwaysinline #0 {
  %values = getelementptr i8, ptr %context, i64 $FAULT_VALUES
  ret ptr %values
}

define internal void @fail(ptr %context, i32 %site, i32 %message) alwaysinline noreturn #0 {
  call void @leave(ptr %context, i32 %site, i32 %message)
  unreachable
}
