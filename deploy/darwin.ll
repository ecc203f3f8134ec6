define i64 @usable_cpus() #0 {
  %count = call i64 @sysconf(i32 $ONLINE_CPUS)
  ret i64 %count
}

; A library for Apple's Arm is made for the first of those CPUs, so none lacks anything.
define internal i64 @capabilities(i64 %type) #0 {
  ret i64 -1
}
