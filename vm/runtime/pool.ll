; The process's pool of threads. It serves one job at a time, and whoever finds it busy does its own tasks.
; `vm/runtime/library.py` fills in the limits.

declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sigfillset(ptr)
declare i32 @sched_yield()
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)

@workers = internal global i64 0
@unstarted = internal global i64 0
@threads = internal global [$MAX_THREADS x i64] zeroinitializer ; 0 for one that the system refused
@must_retire = internal global i64 0
@owner = internal global ptr null ; the context of the call whose job it serves
@job_function = internal global ptr null
@job_captures = internal global ptr null
@job_number = internal global i64 0
@job_float_mode = internal global [16 x i64] zeroinitializer ; how its owner rounds, and whether it flushes subnormals
@unclaimed = internal global i64 0, align 64 ; the tasks from its low half up to its high half
@unfinished = internal global i64 0, align 64
@owner_has_task = internal global i64 0, align 64
@workers_context = internal global i64 0, align 64 ; no more of one than the stack limit, which a poll reads
@sleepers = internal global i64 0, align 64
@mutex = internal global [16 x i64] zeroinitializer ; larger than any C library's
@wakeup = internal global [16 x i64] zeroinitializer

; At first, and in the child of a fork, which has none of the threads. They start with the first job.
define void @reset_pool(i64 %count) #0 {
  store i64 %count, ptr @workers
  store i64 %count, ptr @unstarted
  store ptr null, ptr @owner
  store i64 0, ptr @workers_context
  store i64 0, ptr @owner_has_task
  store i64 0, ptr @unclaimed
  store i64 0, ptr @sleepers
  store i64 0, ptr @must_retire
  call i32 @pthread_mutex_init(ptr @mutex, ptr null)
  call i32 @pthread_cond_init(ptr @wakeup, ptr null)
  ret void
}

; Call `function(context, captures, task)` for each task below `count`, which is at least 1.
define void @run_tasks(ptr %context, ptr %function, ptr %captures, i64 %count) #0 {
entry:
  %helpers = load i64, ptr @workers
  %has_helpers = icmp ne i64 %helpers, 0
  %has_several = icmp ugt i64 %count, 1
  %could_share = and i1 %has_helpers, %has_several
  br i1 %could_share, label %ask, label %alone
ask:
  %outcome = cmpxchg ptr @owner, ptr null, ptr %context acquire monotonic
  %is_ours = extractvalue {ptr, i1} %outcome, 1
  br i1 %is_ours, label %share, label %alone
alone:
  %task = phi i64 [0, %entry], [0, %ask], [%next, %alone]
  call void %function(ptr %context, ptr %captures, i64 %task)
  %next = add i64 %task, 1
  %has_more = icmp ult i64 %next, %count
  br i1 %has_more, label %alone, label %done
share:
  store ptr %function, ptr @job_function
  store ptr %captures, ptr @job_captures
  %earlier_jobs = load i64, ptr @job_number
  %job = add i64 %earlier_jobs, 1
  store i64 %job, ptr @job_number
  call i32 @fegetenv(ptr @job_float_mode)
  store atomic i64 %count, ptr @unfinished monotonic, align 8
  %all = shl i64 %count, 32
  store atomic i64 %all, ptr @unclaimed seq_cst, align 8
  call void @start_workers()
  call void @wake_workers()
  store i64 1, ptr @owner_has_task ; whenever it pauses in there
  call i1 @take_tasks(ptr %context, i1 true)
  store i64 0, ptr @owner_has_task
  call void @finish_job(ptr %context)
  br label %done
done:
  ret void
}

; For a call that has paused and will not be resumed. Afterwards no thread touches its memory.
define void @abandon_job(ptr %context) #0 {
  %owner = load atomic ptr, ptr @owner monotonic, align 8
  %is_ours = icmp eq ptr %owner, %context
  br i1 %is_ours, label %abandon, label %done
abandon:
  store atomic i64 $ABANDON_TASKS, ptr @workers_context seq_cst, align 8
  %own_tasks = atomicrmw xchg ptr @owner_has_task, i64 0 monotonic
  atomicrmw sub ptr @unfinished, i64 %own_tasks release
  call i1 @take_tasks(ptr @workers_context, i1 true) ; each starts with a poll
  call void @finish_job(ptr @workers_context)
  br label %done
done:
  ret void
}

define internal void @finish_job(ptr %context) #0 {
  br label %wait
wait:
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %is_over = icmp eq i64 %left, 0
  br i1 %is_over, label %over, label %yield
yield:
  call i32 @sched_yield()
  call i1 @poll_host(ptr %context)
  br label %wait
over:
  %limit = load atomic i64, ptr @workers_context monotonic, align 8
  %was_abandoned = icmp ne i64 %limit, 0
  br i1 %was_abandoned, label %reset, label %done
reset: ; not after every job, which would take the word out of the workers' caches
  store atomic i64 0, ptr @workers_context monotonic, align 8
  br label %done
done:
  store atomic ptr null, ptr @owner release, align 8
  ret void
}

; A thread, or 0. It blocks all signals: one that the application blocks, to wait for it, would otherwise land there.
define internal i64 @start_thread(ptr %function) #0 {
  %attributes = alloca [16 x i64]
  %all_signals = alloca [16 x i64]
  %own_mask = alloca [16 x i64]
  %thread.at = alloca i64
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 $WORKER_STACK_BYTES)
  call i32 @sigfillset(ptr %all_signals)
  call i32 @pthread_sigmask(i32 $SET_SIGNAL_MASK, ptr %all_signals, ptr %own_mask)
  %error = call i32 @pthread_create(ptr %thread.at, ptr %attributes, ptr %function, ptr null)
  call i32 @pthread_sigmask(i32 $SET_SIGNAL_MASK, ptr %own_mask, ptr null)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %has_started = icmp eq i32 %error, 0
  %started = load i64, ptr %thread.at
  %thread = select i1 %has_started, i64 %started, i64 0
  ret i64 %thread
}

; A thread that the system refuses is not missed: no task is meant for a particular one.
define internal void @start_workers() #0 {
entry:
  br label %look
look:
  %left = load i64, ptr @unstarted
  %has_all = icmp eq i64 %left, 0
  br i1 %has_all, label %done, label %start
start:
  %index = sub i64 %left, 1
  store i64 %index, ptr @unstarted
  %thread = call i64 @start_thread(ptr @work)
  %thread.at = getelementptr i64, ptr @threads, i64 %index
  store i64 %thread, ptr %thread.at
  br label %look
done:
  ret void
}

; Before a fork, or Python would warn that the process has threads. If the pool is busy, it has some of its own.
define void @retire_workers() #0 {
entry:
  %outcome = cmpxchg ptr @owner, ptr null, ptr @workers_context acquire monotonic
  %is_ours = extractvalue {ptr, i1} %outcome, 1
  br i1 %is_ours, label %call, label %done
call:
  store atomic i64 1, ptr @must_retire seq_cst, align 8
  call void @wake_workers()
  %count = load i64, ptr @workers
  br label %look
look:
  %index = load i64, ptr @unstarted
  %is_over = icmp eq i64 %index, %count
  br i1 %is_over, label %over, label %next
next:
  %following = add i64 %index, 1
  store i64 %following, ptr @unstarted
  %thread.at = getelementptr i64, ptr @threads, i64 %index
  %thread = load i64, ptr %thread.at
  %exists = icmp ne i64 %thread, 0
  br i1 %exists, label %join, label %look
join:
  call i32 @pthread_join(i64 %thread, ptr null)
  br label %look
over:
  store atomic i64 0, ptr @must_retire seq_cst, align 8
  store atomic ptr null, ptr @owner release, align 8
  br label %done
done:
  ret void
}

define internal void @wake_workers() #0 {
  %asleep = load atomic i64, ptr @sleepers seq_cst, align 8
  %is_needed = icmp ne i64 %asleep, 0
  br i1 %is_needed, label %wake, label %done
wake:
  call i32 @pthread_mutex_lock(ptr @mutex) ; so each that has counted itself is waiting by now
  call i32 @pthread_mutex_unlock(ptr @mutex)
  call i32 @pthread_cond_broadcast(ptr @wakeup)
  br label %done
done:
  ret void
}

define internal i1 @holds_tasks(i64 %range) alwaysinline #0 {
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %holds = icmp ult i64 %first, %end
  ret i1 %holds
}

; Run tasks until none is unclaimed, and say whether there was one. The caller takes the first and workers the last,
; so the same data tends to meet the same cache in the next job. A job cannot end while one of its tasks is claimed,
; which makes it safe to read only after the claim.
define internal i1 @take_tasks(ptr %context, i1 %from_front) #0 {
entry:
  br label %look
look:
  %has_run = phi i1 [false, %entry], [%has_run, %claim], [true, %run]
  %known_job = phi i64 [0, %entry], [%known_job, %claim], [%job, %run]
  %range = load atomic i64, ptr @unclaimed monotonic, align 8
  %has_task = call i1 @holds_tasks(i64 %range)
  br i1 %has_task, label %claim, label %done
claim:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %range, %change
  %outcome = cmpxchg ptr @unclaimed, i64 %range, i64 %rest acq_rel monotonic
  %is_ours = extractvalue {i64, i1} %outcome, 1
  br i1 %is_ours, label %claimed, label %look
claimed:
  %job = load i64, ptr @job_number
  %is_known = icmp eq i64 %job, %known_job
  %has_mode = or i1 %is_known, %from_front
  br i1 %has_mode, label %run, label %adopt
adopt: ; or results would depend on which thread takes a task
  call i32 @fesetenv(ptr @job_float_mode)
  br label %run
run:
  %first = and i64 %range, 4294967295
  %last = lshr i64 %rest, 32
  %task = select i1 %from_front, i64 %first, i64 %last
  %function = load ptr, ptr @job_function
  %captures = load ptr, ptr @job_captures
  call void %function(ptr %context, ptr %captures, i64 %task)
  atomicrmw sub ptr @unfinished, i64 1 release
  br label %look
done:
  ret i1 %has_run
}

; A worker looks for the next job for a short while, offering its core to others between looks, and then sleeps.
define internal ptr @work(ptr %unused) #0 {
entry:
  br label %look
look:
  %idle = phi i64 [0, %entry], [0, %look], [%longer, %linger], [0, %awake]
  %has_run = call i1 @take_tasks(ptr @workers_context, i1 false)
  br i1 %has_run, label %look, label %yield
yield:
  %early_orders = load atomic i64, ptr @must_retire monotonic, align 8
  %stays = icmp eq i64 %early_orders, 0
  br i1 %stays, label %linger, label %done
linger:
  call i32 @sched_yield()
  %longer = add i64 %idle, 1
  %is_patient = icmp ult i64 %longer, $IDLE_LOOKS
  br i1 %is_patient, label %look, label %tired
tired:
  call i32 @pthread_mutex_lock(ptr @mutex)
  atomicrmw add ptr @sleepers, i64 1 seq_cst
  %range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %has_task = call i1 @holds_tasks(i64 %range)
  %orders = load atomic i64, ptr @must_retire seq_cst, align 8
  %must_retire = icmp ne i64 %orders, 0
  %is_called = or i1 %has_task, %must_retire
  br i1 %is_called, label %awake, label %sleep
sleep:
  call i32 @pthread_cond_wait(ptr @wakeup, ptr @mutex)
  br label %awake
awake:
  atomicrmw sub ptr @sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %look
done:
  ret ptr null
}
