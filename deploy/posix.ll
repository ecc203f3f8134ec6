; What a library asks of any system. `deploy/targets.py` has the constants of each.

declare i32 @snprintf(ptr, i64, ptr, ...)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @madvise(ptr, i64, i32)
declare i64 @sysconf(i32)

define void @format_text(i64 %target, i64 %room, i64 %format, i64 %first, i64 %second) #0 {
  %target.at = inttoptr i64 %target to ptr
  %format.at = inttoptr i64 %format to ptr
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %target.at, i64 %room, ptr %format.at, i64 %first, i64 %second)
  ret void
}

; Zeros that can be read and written, or 0.
define i64 @map_memory(i64 %bytes) #0 {
  %mapped = call ptr @mmap(ptr null, i64 %bytes, i32 3, i32 $PRIVATE_MEMORY, i32 -1, i64 0)
  %address = ptrtoint ptr %mapped to i64
  %has_failed = icmp eq i64 %address, -1
  %result = select i1 %has_failed, i64 0, i64 %address
  ret i64 %result
}

define void @give_back(i64 %start, i64 %bytes) #0 {
  %start.at = inttoptr i64 %start to ptr
  call i32 @madvise(ptr %start.at, i64 %bytes, i32 $GIVE_BACK)
  ret void
}

define i64 @physical_bytes() #0 {
  %pages = call i64 @sysconf(i32 $PHYSICAL_PAGES)
  %page = call i64 @sysconf(i32 $PAGE_SIZE)
  %bytes = mul i64 %pages, %page
  ret i64 %bytes
}
