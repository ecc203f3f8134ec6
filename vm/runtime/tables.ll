; Loops over some words of an object, or of the frame of a routine in pieces. `slots` has `count` positions, at least one.

define internal void @gather_words(ptr %row, ptr %frame, ptr %slots, i64 %count) noinline optsize #0 {
entry:
  br label %next
next:
  %at = phi i64 [0, %entry], [%after, %next]
  %slot.at = getelementptr i32, ptr %slots, i64 %at
  %slot = load i32, ptr %slot.at
  %source = getelementptr i64, ptr %frame, i32 %slot
  %target = getelementptr i64, ptr %row, i64 %at
  %word = load i64, ptr %source
  store i64 %word, ptr %target
  %after = add i64 %at, 1
  %goes_on = icmp ult i64 %after, %count
  br i1 %goes_on, label %next, label %done
done:
  ret void
}

define internal void @scatter_words(ptr %row, ptr %frame, ptr %slots, i64 %count) noinline optsize #0 {
entry:
  br label %next
next:
  %at = phi i64 [0, %entry], [%after, %next]
  %slot.at = getelementptr i32, ptr %slots, i64 %at
  %slot = load i32, ptr %slot.at
  %source = getelementptr i64, ptr %row, i64 %at
  %target = getelementptr i64, ptr %frame, i32 %slot
  %word = load i64, ptr %source
  store i64 %word, ptr %target
  %after = add i64 %at, 1
  %goes_on = icmp ult i64 %after, %count
  br i1 %goes_on, label %next, label %done
done:
  ret void
}

define internal void @retain_words(ptr %object, ptr %slots, i64 %count) noinline optsize #0 {
entry:
  br label %next
next:
  %at = phi i64 [0, %entry], [%after, %next]
  %slot.at = getelementptr i32, ptr %slots, i64 %at
  %slot = load i32, ptr %slot.at
  %source = getelementptr i64, ptr %object, i32 %slot
  %word = load i64, ptr %source
  call void @retain(i64 %word)
  %after = add i64 %at, 1
  %goes_on = icmp ult i64 %after, %count
  br i1 %goes_on, label %next, label %done
done:
  ret void
}
