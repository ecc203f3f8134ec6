declare i32 @sched_getaffinity(i32, i64, ptr)
declare i64 @getauxval(i64)

define i64 @usable_cpus() #0 {
  %set.at = alloca <16 x i64>
  store <16 x i64> zeroinitializer, ptr %set.at
  %error = call i32 @sched_getaffinity(i32 0, i64 128, ptr %set.at)
  %set = load <16 x i64>, ptr %set.at
  %counts = call <16 x i64> @llvm.ctpop.v16i64(<16 x i64> %set)
  %allowed = call i64 @llvm.vector.reduce.add.v16i64(<16 x i64> %counts)
  %online = call i64 @sysconf(i32 $ONLINE_CPUS)
  %is_known = icmp eq i32 %error, 0
  %count = select i1 %is_known, i64 %allowed, i64 %online
  ret i64 %count
}

define internal i64 @capabilities(i64 %type) #0 {
  %bits = call i64 @getauxval(i64 %type)
  ret i64 %bits
}
