; What a program with batches inlines. While nothing waits, each of these costs one comparison.

define internal i1 @is_waiting(ptr %context) alwaysinline #0 {
  %levels.at = getelementptr i8, ptr %context, i64 $LEVELS_IN_USE
  %levels = load i64, ptr %levels.at
  %is_waiting = icmp ne i64 %levels, 0
  ret i1 %is_waiting
}

define internal void @run_or_wait(
  ptr %context, i32 %site, ptr %body, ptr %captures, i64 %words, ptr %tensors, i64 %written, i64 %count
) alwaysinline #0 {
  %is_waiting = call i1 @is_waiting(ptr %context)
  br i1 %is_waiting, label %ask, label %run
ask:
  call void @run_in_turn(ptr %context, i32 %site, ptr %body, ptr %captures, i64 %words, ptr %tensors, i64 %written, i64 %count)
  ret void
run:
  call void %body(ptr %context, i32 %site, ptr %captures)
  ret void
}

define internal void @await(ptr %context, i32 %site, i64 %object) alwaysinline #0 {
  %is_waiting = call i1 @is_waiting(ptr %context)
  br i1 %is_waiting, label %ask, label %done
ask:
  call void @await_object(ptr %context, i32 %site, i64 %object)
  br label %done
done:
  ret void
}

; Of a float as an object: an immediate, a box, or a tensor, whose layout is number 0.
define internal i64 @bits_of_float(i64 %object) alwaysinline #0 {
  %is_immediate = trunc i64 %object to i1
  br i1 %is_immediate, label %immediate, label %in_memory
immediate:
  %payload = lshr i64 %object, 32
  ret i64 %payload
in_memory:
  %header = inttoptr i64 %object to ptr
  %layout.at = getelementptr i32, ptr %header, i64 1
  %layout = load i32, ptr %layout.at
  %is_tensor = icmp eq i32 %layout, 0
  br i1 %is_tensor, label %tensor, label %box
box:
  %field.at = getelementptr i64, ptr %header, i64 1
  %field = load i64, ptr %field.at
  ret i64 %field
tensor:
  %data.at = getelementptr i8, ptr %header, i64 $TENSOR_DATA
  %data = load ptr, ptr %data.at
  %element = load i64, ptr %data
  ret i64 %element
}
