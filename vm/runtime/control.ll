; Entering and leaving native code. `vm/runtime/library.py` fills in the byte offsets of the context's fields.

declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn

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
  call void @run_and_leave(ptr %context, ptr %function, ptr %frame)
  unreachable
}

; Apart, since its caller's variables may lie on the host's stack, which a pause gives back.
define internal void @run_and_leave(ptr %context, ptr %function, ptr %frame) noinline #0 {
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
