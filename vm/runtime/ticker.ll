; A thread that makes the main thread's call pause now and then, so that Python can handle Ctrl-C and other signals.
; It never needs the GIL. Its public functions are called with the GIL, and so one at a time.

declare i32 @clock_gettime(i32, ptr)
declare i32 @pthread_cond_timedwait(ptr, ptr, ptr)
declare i64 @pthread_self()

@ticker_words = internal global [2 x i64] zeroinitializer ; the main thread's context or null, and whether it ticks
@main_thread = internal global i64 0
@ticker = internal global i64 0 ; the thread, until it is joined
@ticker_must_stop = internal global i1 false
@ticker_mutex = internal global [16 x i64] zeroinitializer
@ticker_wakeup = internal global [16 x i64] zeroinitializer

; At first, and in the child of a fork.
define void @reset_ticker(i64 %main_thread) #0 {
  store i64 %main_thread, ptr @main_thread
  store ptr null, ptr @ticker_words
  store i64 0, ptr @ticker
  call void @set_ticking(i64 0)
  call i32 @pthread_mutex_init(ptr @ticker_mutex, ptr null)
  call i32 @pthread_cond_init(ptr @ticker_wakeup, ptr null)
  ret void
}

; Say which context this thread now runs in, or null. A context's memory must never be unmapped.
define void @watch_call(ptr %context) #0 {
  %thread = call i64 @pthread_self()
  %main_thread = load i64, ptr @main_thread
  %is_main = icmp eq i64 %thread, %main_thread
  br i1 %is_main, label %watch, label %done
watch:
  store atomic ptr %context, ptr @ticker_words seq_cst, align 8
  call void @resume_ticker()
  br label %done
done:
  ret void
}

; Start the thread, if a call needs it.
define void @resume_ticker() #0 {
  %context = load ptr, ptr @ticker_words
  %at = getelementptr i64, ptr @ticker_words, i64 1
  %is_ticking = load atomic i64, ptr %at seq_cst, align 8
  %has_call = icmp ne ptr %context, null
  %has_stopped = icmp eq i64 %is_ticking, 0
  %is_needed = and i1 %has_call, %has_stopped
  br i1 %is_needed, label %start, label %done
start:
  call void @start_ticker()
  br label %done
done:
  ret void
}

define internal void @set_ticking(i64 %is_ticking) #0 {
  %at = getelementptr i64, ptr @ticker_words, i64 1
  store atomic i64 %is_ticking, ptr %at seq_cst, align 8
  ret void
}

; If the system refuses the thread, the call still runs, and the next tries again.
define internal void @start_ticker() noinline #0 {
  call void @stop_ticker()
  store i1 false, ptr @ticker_must_stop
  %thread = call i64 @start_thread(ptr @tick)
  store i64 %thread, ptr @ticker
  %has_started = icmp ne i64 %thread, 0
  %is_ticking = zext i1 %has_started to i64
  call void @set_ticking(i64 %is_ticking)
  ret void
}

define void @stop_ticker() noinline #0 {
  %thread = load i64, ptr @ticker
  %exists = icmp ne i64 %thread, 0
  br i1 %exists, label %stop, label %done
stop:
  call i32 @pthread_mutex_lock(ptr @ticker_mutex)
  store i1 true, ptr @ticker_must_stop
  call i32 @pthread_mutex_unlock(ptr @ticker_mutex)
  call i32 @pthread_cond_broadcast(ptr @ticker_wakeup)
  call i32 @pthread_join(i64 %thread, ptr null)
  store i64 0, ptr @ticker
  call void @set_ticking(i64 0)
  br label %done
done:
  ret void
}

; Sleep for one period, and say whether to go on.
define internal i1 @await_tick() #0 {
  %time = alloca {i64, i64}
  %nanoseconds.at = getelementptr i64, ptr %time, i64 1
  call i32 @clock_gettime(i32 $WALL_CLOCK, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %nanoseconds.at
  %sum = add i64 %nanoseconds, $TICK_NANOSECONDS
  %carry = udiv i64 %sum, 1000000000
  %then.seconds = add i64 %seconds, %carry
  %then.nanoseconds = urem i64 %sum, 1000000000
  store i64 %then.seconds, ptr %time
  store i64 %then.nanoseconds, ptr %nanoseconds.at
  call i32 @pthread_mutex_lock(ptr @ticker_mutex)
  %has_stopped = load i1, ptr @ticker_must_stop
  br i1 %has_stopped, label %done, label %sleep
sleep:
  call i32 @pthread_cond_timedwait(ptr @ticker_wakeup, ptr @ticker_mutex, ptr %time)
  br label %done
done:
  %must_stop = load i1, ptr @ticker_must_stop
  call i32 @pthread_mutex_unlock(ptr @ticker_mutex)
  %goes_on = xor i1 %must_stop, true
  ret i1 %goes_on
}

; After so many idle ticks it says that it has ended, but looks once more, for a call that began just then.
define internal ptr @tick(ptr %unused) #0 {
entry:
  br label %wait
wait:
  %idle = phi i64 [0, %entry], [0, %interrupt], [%longer, %rest], [%longer, %resign]
  %goes_on = call i1 @await_tick()
  br i1 %goes_on, label %look, label %done
look:
  %context = load atomic ptr, ptr @ticker_words seq_cst, align 8
  %is_idle = icmp eq ptr %context, null
  br i1 %is_idle, label %rest, label %interrupt
interrupt:
  %limit.at = getelementptr i8, ptr %context, i64 $STACK_LIMIT
  store atomic i64 $ASK_FOR_PAUSE, ptr %limit.at monotonic, align 8
  call void @set_ticking(i64 1)
  br label %wait
rest:
  %longer = add i64 %idle, 1
  switch i64 %idle, label %wait [i64 $IDLE_TICKS, label %resign  i64 $LAST_TICK, label %done]
resign:
  call void @set_ticking(i64 0)
  br label %wait
done:
  ret ptr null
}
