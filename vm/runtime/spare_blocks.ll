; Large blocks that were freed lately, newest first. `free` would give their pages back, to be faulted in again.
; A block starts with the next one, and its third word is its size. Nobody waits for the list: whoever finds it in
; use goes to the C library. So it is safe across a fork too.

declare ptr @malloc(i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @getpagesize()

@spare_blocks = internal global ptr null
@spares_in_use = internal global i64 0
@spare_bytes = internal global i64 0

define void @limit_spares(i64 %bytes) #0 {
  store atomic i64 %bytes, ptr @spare_bytes monotonic, align 8
  %is_ours = call i1 @lock_spares()
  br i1 %is_ours, label %trim, label %done
trim:
  call void @trim_and_unlock_spares(i64 %bytes)
  br label %done
done:
  ret void
}

define internal i1 @lock_spares() alwaysinline #0 {
  %was_in_use = atomicrmw xchg ptr @spares_in_use, i64 1 acquire
  %is_ours = icmp eq i64 %was_in_use, 0
  ret i1 %is_ours
}

define internal i1 @is_worth_keeping(i64 %bytes) alwaysinline #0 {
  %is_large = icmp uge i64 %bytes, $LEAST_SPARE_BYTES
  %most = load atomic i64, ptr @spare_bytes monotonic, align 8
  %fits = icmp ule i64 %bytes, %most
  %both = and i1 %is_large, %fits
  ret i1 %both
}

; Such blocks come in sixteen sizes for each power of two, so that one serves for a slightly different shape.
define i64 @block_size(i64 %bytes) #0 {
  %zeros = call i64 @llvm.ctlz.i64(i64 %bytes, i1 false)
  %ones = lshr i64 -1, %zeros
  %slack = lshr i64 %ones, 5
  %less = sub i64 %bytes, 1
  %filled = or i64 %less, %slack
  %rounded = add i64 %filled, 1
  %is_kept = call i1 @is_worth_keeping(i64 %bytes)
  %size = select i1 %is_kept, i64 %rounded, i64 %bytes
  ret i64 %size
}

; A spare block of this size, or a new one, or null. Before a new one, the spares are cut down to `budget` bytes.
define ptr @take_block(i64 %bytes, i64 %budget) noinline #0 {
entry:
  %is_kept = call i1 @is_worth_keeping(i64 %bytes)
  br i1 %is_kept, label %lock, label %new
lock:
  %is_ours = call i1 @lock_spares()
  br i1 %is_ours, label %walk, label %new
walk:
  %link = phi ptr [@spare_blocks, %lock], [%block, %compare]
  %block = load ptr, ptr %link
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %missing, label %compare
compare:
  %size.at = getelementptr i8, ptr %block, i64 16
  %size = load i64, ptr %size.at
  %is_same = icmp eq i64 %size, %bytes
  br i1 %is_same, label %found, label %walk
found:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  store atomic i64 0, ptr @spares_in_use release, align 8
  ret ptr %block
missing:
  call void @trim_and_unlock_spares(i64 %budget)
  br label %new
new:
  %fresh = call ptr @malloc(i64 %bytes)
  %is_null = icmp eq ptr %fresh, null
  br i1 %is_null, label %short, label %obtained
obtained:
  %is_huge = icmp uge i64 %bytes, $HUGE_PAGE_BYTES
  br i1 %is_huge, label %advise, label %done
advise: ; huge pages mean fewer faults, and fewer misses in the TLB
  %page_bytes = call i32 @getpagesize()
  %page_bytes.wide = zext i32 %page_bytes to i64
  %mask = sub i64 0, %page_bytes.wide
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %fresh, i64 %mask)
  call i32 @madvise(ptr %page, i64 %bytes, i32 $USE_HUGE_PAGES)
  br label %done
short:
  %can_trim = call i1 @lock_spares()
  br i1 %can_trim, label %retry, label %done
retry:
  call void @trim_and_unlock_spares(i64 0)
  %second = call ptr @malloc(i64 %bytes)
  ret ptr %second
done:
  ret ptr %fresh
}

define void @free_block(ptr %block) #0 {
  %size.at = getelementptr i8, ptr %block, i64 16
  %size = load i64, ptr %size.at
  %is_kept = call i1 @is_worth_keeping(i64 %size)
  br i1 %is_kept, label %lock, label %discard
lock:
  %is_ours = call i1 @lock_spares()
  br i1 %is_ours, label %keep, label %discard
keep:
  %first = load ptr, ptr @spare_blocks
  store ptr %first, ptr %block
  store ptr %block, ptr @spare_blocks
  %budget = load atomic i64, ptr @spare_bytes monotonic, align 8
  call void @trim_and_unlock_spares(i64 %budget)
  ret void
discard:
  call void @free(ptr %block)
  ret void
}

; Keep the newest blocks that fit in `budget` bytes.
define internal void @trim_and_unlock_spares(i64 %budget) #0 {
entry:
  br label %walk
walk:
  %link = phi ptr [@spare_blocks, %entry], [%block, %weigh], [%link, %discard]
  %room = phi i64 [%budget, %entry], [%less_room, %weigh], [%room, %discard]
  %places = phi i64 [$SPARE_BLOCKS, %entry], [%fewer_places, %weigh], [%places, %discard]
  %block = load ptr, ptr %link
  %is_end = icmp eq ptr %block, null
  br i1 %is_end, label %done, label %weigh
weigh:
  %size.at = getelementptr i8, ptr %block, i64 16
  %size = load i64, ptr %size.at
  %less_room = sub i64 %room, %size
  %fewer_places = sub i64 %places, 1
  %signs = or i64 %less_room, %fewer_places
  %fits = icmp sge i64 %signs, 0
  br i1 %fits, label %walk, label %discard
discard:
  %next = load ptr, ptr %block
  store ptr %next, ptr %link
  call void @free(ptr %block)
  br label %walk
done:
  store atomic i64 0, ptr @spares_in_use release, align 8
  ret void
}
