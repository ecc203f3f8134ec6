; Log a mark of the profiler, with the time, the most that the heap has held since the last and what was copied.
; True if the log is full.

@mark_log = external global i64
declare i32 @clock_gettime(i32, ptr)

define internal i1 @mark(ptr %context, i64 %mark) noinline #0 {
  %clock = alloca [2 x i64]
  call i32 @clock_gettime(i32 $MONOTONIC_CLOCK, ptr %clock)
  %fraction.at = getelementptr i64, ptr %clock, i64 1
  %seconds = load i64, ptr %clock
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %time = add i64 %whole, %fraction

  %carved.at = getelementptr i8, ptr %context, i64 $CARVED_BYTES
  %next.at = getelementptr i8, ptr %context, i64 $NEXT_BYTE
  %end.at = getelementptr i8, ptr %context, i64 $CHUNK_END
  %large.at = getelementptr i8, ptr %context, i64 $LARGE_BYTES
  %peak.at = getelementptr i8, ptr %context, i64 $LARGE_PEAK
  %carved = load i64, ptr %carved.at
  %next = load i64, ptr %next.at
  %end = load i64, ptr %end.at
  %large = load i64, ptr %large.at
  %peak = load i64, ptr %peak.at
  store i64 %large, ptr %peak.at
  %untouched = sub i64 %end, %next
  %small = sub i64 %carved, %untouched
  %bytes = add i64 %small, %peak

  %before = load i64, ptr @mark_log
  %count = add i64 %before, 1
  store i64 %count, ptr @mark_log
  %mark.at = getelementptr [4 x i64], ptr @mark_log, i64 %count, i64 0
  %time.at = getelementptr [4 x i64], ptr @mark_log, i64 %count, i64 1
  %bytes.at = getelementptr [4 x i64], ptr @mark_log, i64 %count, i64 2
  store i64 %mark, ptr %mark.at
  store i64 %time, ptr %time.at
  store i64 %bytes, ptr %bytes.at
  %copied.at = getelementptr i8, ptr %context, i64 $COPIED_BYTES
  %copies.at = getelementptr [4 x i64], ptr @mark_log, i64 %count, i64 3
  %copied = load i64, ptr %copied.at
  store i64 %copied, ptr %copies.at
  store i64 0, ptr %copied.at
  %is_full = icmp eq i64 %count, $LOG_CAPACITY
  ret i1 %is_full
}
