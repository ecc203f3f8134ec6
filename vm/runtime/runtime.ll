; The machine's run-time library: entering and leaving native code, and the slow paths of the heap.
; `vm/runtime/context.py` fills in the byte offsets of the context's fields, and the limits.

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare ptr @malloc(i64)
declare void @free(ptr)

; Native code runs on a stack of its own. So it can jump back to the host from any depth, and the host can resume it.

define void @enter(ptr %context, ptr %function, ptr %frame) noinline #0 {
  %host = getelementptr i8, ptr %context, i64 $HOST_REGISTERS
  %again = call i32 @_setjmp(ptr %host) returns_twice
  %is_first = icmp eq i32 %again, 0
  br i1 %is_first, label %start, label %back
start:
  call void @run_on_own_stack(ptr %context, ptr %function, ptr %frame)
  unreachable
back:
  ret void
}

; Unoptimised and with a frame pointer, or the switch of stacks would be removed.
define internal void @run_on_own_stack(ptr %context, ptr %function, ptr %frame) optnone noinline "frame-pointer"="all" #0 {
  %top.at = getelementptr i8, ptr %context, i64 $STACK_TOP
  %top = load ptr, ptr %top.at
  call void @llvm.stackrestore.p0(ptr %top)
  call void %function(ptr %context, ptr %frame)
  call void @leave(ptr %context, i32 0, i32 $FINISHED)
  unreachable
}

define void @leave(ptr %context, i32 %site, i32 %status) noreturn noinline cold #0 {
  %site.at = getelementptr i8, ptr %context, i64 $SITE
  %site.wide = sext i32 %site to i64
  store i64 %site.wide, ptr %site.at
  %status.at = getelementptr i8, ptr %context, i64 $STATUS
  %status.wide = sext i32 %status to i64
  store i64 %status.wide, ptr %status.at
  %host = getelementptr i8, ptr %context, i64 $HOST_REGISTERS
  call void @_longjmp(ptr %host, i32 1)
  unreachable
}

define preserve_mostcc void @pause(ptr %context, i32 %site, i32 %status) noinline cold #0 {
  %pointer = call ptr @llvm.stacksave.p0()
  %pointer.at = getelementptr i8, ptr %context, i64 $STACK_POINTER
  store ptr %pointer, ptr %pointer.at
  %guest = getelementptr i8, ptr %context, i64 $GUEST_REGISTERS
  %again = call i32 @_setjmp(ptr %guest) returns_twice
  %is_first = icmp eq i32 %again, 0
  br i1 %is_first, label %away, label %resumed
away:
  call void @leave(ptr %context, i32 %site, i32 %status)
  unreachable
resumed:
  ret void
}

define void @resume(ptr %context) noinline #0 {
  %host = getelementptr i8, ptr %context, i64 $HOST_REGISTERS
  %again = call i32 @_setjmp(ptr %host) returns_twice
  %is_first = icmp eq i32 %again, 0
  br i1 %is_first, label %start, label %back
start:
  %guest = getelementptr i8, ptr %context, i64 $GUEST_REGISTERS
  call void @_longjmp(ptr %guest, i32 1)
  unreachable
back:
  ret void
}

define internal void @add_to(ptr %context, i64 %field, i64 %amount) alwaysinline #0 {
  %at = getelementptr i8, ptr %context, i64 %field
  %old = load i64, ptr %at
  %new = add i64 %old, %amount
  store i64 %new, ptr %at
  ret void
}

; malloc, within what the host allows: the system promises more memory than it has, and then kills the process.
define internal ptr @obtain(ptr %context, i32 %site, i64 %bytes, i64 %spare_budget) #0 {
entry:
  %allowance.at = getelementptr i8, ptr %context, i64 $ALLOWANCE
  %values = getelementptr i8, ptr %context, i64 $FAULT_VALUES
  br label %look
look:
  %allowance = load i64, ptr %allowance.at
  %is_allowed = icmp sle i64 %bytes, %allowance
  br i1 %is_allowed, label %ask, label %plead
plead:
  store i64 %bytes, ptr %values
  call preserve_mostcc void @pause(ptr %context, i32 %site, i32 $WANTS_MEMORY)
  br label %look
ask:
  %block = call ptr @take_block(i64 %bytes, i64 %spare_budget)
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %exhausted, label %done
done:
  %left = sub i64 %allowance, %bytes
  store i64 %left, ptr %allowance.at
  ret ptr %block
exhausted:
  store i64 %bytes, ptr %values
  call void @leave(ptr %context, i32 %site, i32 $OUT_OF_MEMORY)
  unreachable
}

; Small objects are carved from a list of chunks, each of which starts with the address of the next.
define preserve_mostcc ptr @carve_from_next_chunk(ptr %context, i32 %site, i64 %bytes) noinline cold #0 {
entry:
  %link.at = getelementptr i8, ptr %context, i64 $CHUNK_LINK
  %link = load ptr, ptr %link.at
  %spare = load ptr, ptr %link
  %has_spare = icmp ne ptr %spare, null
  br i1 %has_spare, label %open, label %grow
grow:
  %new = call ptr @obtain(ptr %context, i32 %site, i64 $CHUNK_BYTES, i64 $SPARE_BYTES)
  store ptr null, ptr %new
  store ptr %new, ptr %link
  br label %open
open:
  %chunk = phi ptr [%spare, %entry], [%new, %grow]
  store ptr %chunk, ptr %link.at
  %next.at = getelementptr i8, ptr %context, i64 $NEXT_BYTE
  %end.at = getelementptr i8, ptr %context, i64 $CHUNK_END
  %old_next = load i64, ptr %next.at
  %old_end = load i64, ptr %end.at
  %wasted = sub i64 %old_end, %old_next
  %usable = sub i64 $CHUNK_BYTES, 8
  %gained = sub i64 %usable, %wasted
  call void @add_to(ptr %context, i64 $CARVED_BYTES, i64 %gained)
  %object = getelementptr i8, ptr %chunk, i64 8
  %next = getelementptr i8, ptr %object, i64 %bytes
  %end = getelementptr i8, ptr %chunk, i64 $CHUNK_BYTES
  store ptr %next, ptr %next.at
  store ptr %end, ptr %end.at
  ret ptr %object
}

; With one more block in use, how much may lie spare: both together stay within 1.5 times the most that was ever in use.
define internal i64 @spare_budget(ptr %context, i64 %bytes) #0 {
  %held.at = getelementptr i8, ptr %context, i64 $LARGE_BYTES
  %record.at = getelementptr i8, ptr %context, i64 $LARGE_RECORD
  %held = load i64, ptr %held.at
  %record = load i64, ptr %record.at
  %in_use = add i64 %held, %bytes
  %most = call i64 @llvm.umax.i64(i64 %in_use, i64 %record)
  %half = lshr i64 %most, 1
  %limit = add i64 %most, %half
  %budget = sub i64 %limit, %in_use
  ret i64 %budget
}

; A large object follows the words (next, previous, bytes) of a ring, by which a call that fails still frees it.
define ptr @allocate_large(ptr %context, i32 %site, i64 %bytes) noinline #0 {
  %needed = add i64 %bytes, $LARGE_PREFIX
  %total = call i64 @block_size(i64 %needed)
  %budget = call i64 @spare_budget(ptr %context, i64 %total)
  %block = call ptr @obtain(ptr %context, i32 %site, i64 %total, i64 %budget)
  %ring = getelementptr i8, ptr %context, i64 $LARGE_RING
  %first = load ptr, ptr %ring
  %first.previous = getelementptr i8, ptr %first, i64 8
  %block.previous = getelementptr i8, ptr %block, i64 8
  %block.bytes = getelementptr i8, ptr %block, i64 16
  store ptr %first, ptr %block
  store ptr %ring, ptr %block.previous
  store i64 %total, ptr %block.bytes
  store ptr %block, ptr %first.previous
  store ptr %block, ptr %ring
  call void @add_to(ptr %context, i64 $LARGE_BYTES, i64 %total)
  %held.at = getelementptr i8, ptr %context, i64 $LARGE_BYTES
  %peak.at = getelementptr i8, ptr %context, i64 $LARGE_PEAK
  %held = load i64, ptr %held.at
  %peak = load i64, ptr %peak.at
  %higher = call i64 @llvm.umax.i64(i64 %held, i64 %peak)
  store i64 %higher, ptr %peak.at
  %record.at = getelementptr i8, ptr %context, i64 $LARGE_RECORD
  %record = load i64, ptr %record.at
  %new_record = call i64 @llvm.umax.i64(i64 %held, i64 %record)
  store i64 %new_record, ptr %record.at
  %object = getelementptr i8, ptr %block, i64 $LARGE_PREFIX
  ret ptr %object
}

; Take a large object out of the heap. Whoever gets the block frees it.
define ptr @detach(ptr %context, ptr %object) #0 {
  %block = getelementptr i8, ptr %object, i64 -$LARGE_PREFIX
  %block.previous = getelementptr i8, ptr %block, i64 8
  %block.bytes = getelementptr i8, ptr %block, i64 16
  %next = load ptr, ptr %block
  %previous = load ptr, ptr %block.previous
  %next.previous = getelementptr i8, ptr %next, i64 8
  store ptr %next, ptr %previous
  store ptr %previous, ptr %next.previous
  %bytes = load i64, ptr %block.bytes
  %less = sub i64 0, %bytes
  call void @add_to(ptr %context, i64 $ALLOWANCE, i64 %bytes)
  call void @add_to(ptr %context, i64 $LARGE_BYTES, i64 %less)
  ret ptr %block
}

define void @free_large(ptr %context, ptr %object) noinline #0 {
  %block = call ptr @detach(ptr %context, ptr %object)
  call void @free_block(ptr %block)
  ret void
}

; Large data starts on a cache line.
define i64 @new_tensor(ptr %context, i32 %site, i64 %elements, i64 %element_bytes, i64 %rank, i64 %dtype) #0 {
  %data_bytes = mul i64 %elements, %element_bytes
  %is_large = icmp ugt i64 %data_bytes, $SMALL_BYTES
  %slack = select i1 %is_large, i64 63, i64 7
  %mask = xor i64 %slack, -1
  %dims_bytes = shl i64 %rank, 3
  %header_bytes = add i64 %dims_bytes, $TENSOR_DIMS
  %content = add i64 %header_bytes, %data_bytes
  %padded = add i64 %content, %slack
  %bytes = and i64 %padded, -8
  %object = call ptr @allocate(ptr %context, i32 %site, i64 %bytes)
  %word = ptrtoint ptr %object to i64
  %header_end = add i64 %word, %header_bytes
  %beyond = add i64 %header_end, %slack
  %data = and i64 %beyond, %mask
  %data.at = getelementptr i8, ptr %object, i64 $TENSOR_DATA
  %bytes.at = getelementptr i8, ptr %object, i64 $TENSOR_BYTES
  %dtype.at = getelementptr i8, ptr %object, i64 $TENSOR_DTYPE
  %rank.at = getelementptr i8, ptr %object, i64 $TENSOR_RANK
  store i64 1, ptr %object
  store i64 %data, ptr %data.at
  store i64 %bytes, ptr %bytes.at
  store i64 %dtype, ptr %dtype.at
  store i64 %rank, ptr %rank.at
  ret i64 %word
}

; A view ends with a reference to the owner of its data, which is never a view itself.
define internal i64 @owner_of_view(ptr %tensor, i64 %marked_bytes) alwaysinline #0 {
  %offset = sub i64 %marked_bytes, $VIEW_MARK
  %end = getelementptr i8, ptr %tensor, i64 %offset
  %owner.at = getelementptr i8, ptr %end, i64 -8
  %owner = load i64, ptr %owner.at
  ret i64 %owner
}

define i64 @new_view(ptr %context, i32 %site, i64 %source, i64 %rank) #0 {
entry:
  %from = inttoptr i64 %source to ptr
  %from.bytes.at = getelementptr i8, ptr %from, i64 $TENSOR_BYTES
  %from.bytes = load i64, ptr %from.bytes.at
  %marks = and i64 %from.bytes, 3
  %is_view = icmp eq i64 %marks, $VIEW_MARK
  br i1 %is_view, label %indirect, label %make
indirect:
  %behind = call i64 @owner_of_view(ptr %from, i64 %from.bytes)
  br label %make
make:
  %owner = phi i64 [%source, %entry], [%behind, %indirect]
  %dims_bytes = shl i64 %rank, 3
  %owner_offset = add i64 %dims_bytes, $TENSOR_DIMS
  %bytes = add i64 %owner_offset, 8
  %marked = or i64 %bytes, $VIEW_MARK
  %object = call ptr @allocate(ptr %context, i32 %site, i64 %bytes)
  call void @llvm.memcpy.p0.p0.i64(ptr %object, ptr %from, i64 $TENSOR_DIMS, i1 false)
  %bytes.at = getelementptr i8, ptr %object, i64 $TENSOR_BYTES
  %rank.at = getelementptr i8, ptr %object, i64 $TENSOR_RANK
  %owner.at = getelementptr i8, ptr %object, i64 %owner_offset
  store i64 1, ptr %object
  store i64 %marked, ptr %bytes.at
  store i64 %rank, ptr %rank.at
  store i64 %owner, ptr %owner.at
  call void @retain(i64 %owner)
  %word = ptrtoint ptr %object to i64
  ret i64 %word
}

; A new reference to an object. Of a read-only tensor, whose size word is twice its data's bytes plus one, a copy.
define i64 @writable(ptr %context, i32 %site, i64 %word) #0 {
  %is_immediate = trunc i64 %word to i1
  br i1 %is_immediate, label %same, label %object
object:
  %at = inttoptr i64 %word to ptr
  %header = load i64, ptr %at
  %is_immortal_tensor = icmp eq i64 %header, 0
  br i1 %is_immortal_tensor, label %tensor, label %same
tensor:
  %size.at = getelementptr i8, ptr %at, i64 $TENSOR_BYTES
  %size = load i64, ptr %size.at
  %is_read_only = trunc i64 %size to i1
  br i1 %is_read_only, label %copy, label %same
copy:
  %bytes = lshr i64 %size, 1
  %rank.at = getelementptr i8, ptr %at, i64 $TENSOR_RANK
  %dtype.at = getelementptr i8, ptr %at, i64 $TENSOR_DTYPE
  %rank = load i64, ptr %rank.at
  %dtype = load i64, ptr %dtype.at
  %new = call i64 @new_tensor(ptr %context, i32 %site, i64 %bytes, i64 1, i64 %rank, i64 %dtype)
  %new.at = inttoptr i64 %new to ptr
  %dims = getelementptr i8, ptr %at, i64 $TENSOR_DIMS
  %new.dims = getelementptr i8, ptr %new.at, i64 $TENSOR_DIMS
  %dims_bytes = shl i64 %rank, 3
  call void @llvm.memcpy.p0.p0.i64(ptr %new.dims, ptr %dims, i64 %dims_bytes, i1 false)
  %data.at = getelementptr i8, ptr %at, i64 $TENSOR_DATA
  %new.data.at = getelementptr i8, ptr %new.at, i64 $TENSOR_DATA
  %data = load ptr, ptr %data.at
  %new.data = load ptr, ptr %new.data.at
  call void @llvm.memcpy.p0.p0.i64(ptr %new.data, ptr %data, i64 %bytes, i1 false)
  ret i64 %new
same:
  call void @retain(i64 %word)
  ret i64 %word
}

; Free an object whose last reference has gone, and all that dies with it, in constant space. A dying object that
; still has fields to release waits in a chain: its first field links the chain, and its count is the next field.
define void @destroy(ptr %context, ptr %first) noinline #0 {
entry:
  %layouts.at = getelementptr i8, ptr %context, i64 $LAYOUTS
  %layouts = load ptr, ptr %layouts.at
  br label %visit
visit:
  %object = phi ptr [%first, %entry], [%child, %dies], [%chain, %revisit]
  %waiting = phi ptr [null, %entry], [%chain, %dies], [%older, %revisit]
  %index = phi i64 [1, %entry], [1, %dies], [%resumed, %revisit]
  %header = load i64, ptr %object
  %number = lshr i64 %header, 32
  %is_tensor = icmp eq i64 %number, 0
  br i1 %is_tensor, label %tensor, label %record
tensor:
  %tensor_bytes.at = getelementptr i8, ptr %object, i64 $TENSOR_BYTES
  %tensor_bytes = load i64, ptr %tensor_bytes.at
  %view_bytes = and i64 %tensor_bytes, -8
  %is_view = icmp ne i64 %view_bytes, %tensor_bytes
  br i1 %is_view, label %view, label %finish
view:
  %owner = call i64 @owner_of_view(ptr %object, i64 %tensor_bytes)
  br label %finish
record:
  %size.at = getelementptr {i64, i64, ptr}, ptr %layouts, i64 %number, i32 0
  %counted.at = getelementptr {i64, i64, ptr}, ptr %layouts, i64 %number, i32 1
  %size = load i64, ptr %size.at
  %counted = load i64, ptr %counted.at
  %has_field = icmp ule i64 %index, %counted
  br i1 %has_field, label %take, label %finish
take:
  %field.at = getelementptr i64, ptr %object, i64 %index
  %field = load i64, ptr %field.at
  %is_last = icmp eq i64 %index, %counted
  br i1 %is_last, label %finish, label %wait
wait:
  %link.at = getelementptr i64, ptr %object, i64 1
  store ptr %waiting, ptr %link.at
  %layout_bits = shl i64 %number, 32
  %following = add i64 %index, 1
  %marked = or i64 %layout_bits, %following
  store i64 %marked, ptr %object
  br label %drop
finish:
  %bytes = phi i64 [%tensor_bytes, %tensor], [%view_bytes, %view], [%size, %record], [%size, %take]
  %last_field = phi i64 [1, %tensor], [%owner, %view], [1, %record], [%field, %take]
  call void @deallocate(ptr %context, ptr %object, i64 %bytes)
  br label %drop
drop:
  %dropped = phi i64 [%field, %wait], [%last_field, %finish]
  %chain = phi ptr [%object, %wait], [%waiting, %finish]
  %is_dying = call i1 @count_down(i64 %dropped)
  br i1 %is_dying, label %dies, label %survives
dies:
  %child = inttoptr i64 %dropped to ptr
  br label %visit
survives:
  %is_over = icmp eq ptr %chain, null
  br i1 %is_over, label %done, label %revisit
revisit:
  %older.at = getelementptr i64, ptr %chain, i64 1
  %older = load ptr, ptr %older.at
  %mark = load i64, ptr %chain
  %resumed = and i64 %mark, 4294967295
  br label %visit
done:
  ret void
}

define void @release_from_host(ptr %context, i64 %word) #0 {
  call void @release(ptr %context, i64 %word)
  ret void
}

; The bytes of small objects that are in use: all that were carved, less those on the free lists.
define i64 @small_bytes_in_use(ptr %context) #0 {
entry:
  %carved.at = getelementptr i8, ptr %context, i64 $CARVED_BYTES
  %next.at = getelementptr i8, ptr %context, i64 $NEXT_BYTE
  %end.at = getelementptr i8, ptr %context, i64 $CHUNK_END
  %carved = load i64, ptr %carved.at
  %next = load i64, ptr %next.at
  %end = load i64, ptr %end.at
  %untouched = sub i64 %end, %next
  %taken = sub i64 %carved, %untouched
  %lists = getelementptr i8, ptr %context, i64 $FREE_LISTS
  br label %size
size:
  %bytes = phi i64 [8, %entry], [%larger, %size.done]
  %before = phi i64 [%taken, %entry], [%total, %size.done]
  %head = getelementptr i8, ptr %lists, i64 %bytes
  br label %walk
walk:
  %link = phi ptr [%head, %size], [%cell, %walk]
  %total = phi i64 [%before, %size], [%less, %walk]
  %cell = load ptr, ptr %link
  %less = sub i64 %total, %bytes
  %is_end = icmp eq ptr %cell, null
  br i1 %is_end, label %size.done, label %walk
size.done:
  %larger = add i64 %bytes, 8
  %is_over = icmp ugt i64 %larger, $SMALL_BYTES
  br i1 %is_over, label %done, label %size
done:
  ret i64 %total
}

; Empty the heap, whatever it holds. Up to `kept_chunks` stay, which spares the next call their page faults.
define void @empty_heap(ptr %context, i64 %kept_chunks) #0 {
entry:
  %lists = getelementptr i8, ptr %context, i64 $FREE_LISTS
  %lists_bytes = add i64 $SMALL_BYTES, 8
  call void @llvm.memset.p0.i64(ptr %lists, i8 0, i64 %lists_bytes, i1 false)
  %next.at = getelementptr i8, ptr %context, i64 $NEXT_BYTE
  %end.at = getelementptr i8, ptr %context, i64 $CHUNK_END
  %carved.at = getelementptr i8, ptr %context, i64 $CARVED_BYTES
  %link.at = getelementptr i8, ptr %context, i64 $CHUNK_LINK
  %chunks = getelementptr i8, ptr %context, i64 $FIRST_CHUNK
  %ring = getelementptr i8, ptr %context, i64 $LARGE_RING
  store i64 0, ptr %next.at
  store i64 0, ptr %end.at
  store i64 0, ptr %carved.at
  store ptr %chunks, ptr %link.at
  br label %large
large:
  %block = load ptr, ptr %ring
  %is_empty = icmp eq ptr %block, %ring
  br i1 %is_empty, label %keep, label %large.free
large.free:
  %object = getelementptr i8, ptr %block, i64 $LARGE_PREFIX
  call void @free_large(ptr %context, ptr %object)
  br label %large
keep:
  %link = phi ptr [%chunks, %large], [%chunk, %keep.more]
  %kept = phi i64 [0, %large], [%more, %keep.more]
  %chunk = load ptr, ptr %link
  %is_last = icmp eq ptr %chunk, null
  br i1 %is_last, label %done, label %keep.more
keep.more:
  %more = add i64 %kept, 1
  %has_room = icmp ule i64 %more, %kept_chunks
  br i1 %has_room, label %keep, label %surplus
surplus:
  %extra = load ptr, ptr %link
  %after = load ptr, ptr %extra
  store ptr %after, ptr %link
  %inside = getelementptr i8, ptr %extra, i64 $PAGE_BYTES
  %pages = call ptr @llvm.ptrmask.p0.i64(ptr %inside, i64 -$PAGE_BYTES)
  %pages.bytes = sub i64 $CHUNK_BYTES, $PAGE_BYTES
  call i32 @madvise(ptr %pages, i64 %pages.bytes, i32 $DISCARD_PAGES) ; or each thread's arena would keep them
  call void @free(ptr %extra)
  call void @add_to(ptr %context, i64 $ALLOWANCE, i64 $CHUNK_BYTES)
  %is_over = icmp eq ptr %after, null
  br i1 %is_over, label %done, label %surplus
done:
  ret void
}
