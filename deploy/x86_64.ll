; A register of `cpuid`, or 0 for a leaf that the CPU lacks. Leaf -1 stands for the registers that the system saves.
define i64 @feature_bits(i64 %question, i64 %subleaf, i64 %register) #0 {
  %leaf = trunc i64 %question to i32
  %is_state = icmp eq i32 %leaf, -1
  br i1 %is_state, label %state, label %ask
state:
  %saved = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)
  %saved.wide = zext i32 %saved to i64
  ret i64 %saved.wide
ask:
  %range = and i32 %leaf, -2147483648
  %highest = call i64 @cpuid(i32 %range, i64 0, i64 0)
  %exists = icmp ule i64 %question, %highest
  %answer = call i64 @cpuid(i32 %leaf, i64 %subleaf, i64 %register)
  %bits = select i1 %exists, i64 %answer, i64 0
  ret i64 %bits
}

define internal i64 @cpuid(i32 %leaf, i64 %subleaf, i64 %register) #0 {
  %all.at = alloca {i32, i32, i32, i32}
  %subleaf.narrow = trunc i64 %subleaf to i32
  %all = call {i32, i32, i32, i32} asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},0,2"(i32 %leaf, i32 %subleaf.narrow)
  store {i32, i32, i32, i32} %all, ptr %all.at
  %one.at = getelementptr i32, ptr %all.at, i64 %register
  %one = load i32, ptr %one.at
  %wide = zext i32 %one to i64
  ret i64 %wide
}
