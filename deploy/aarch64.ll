; Only the system may ask an Arm CPU what it has.
define i64 @feature_bits(i64 %type, i64 %subleaf, i64 %register) #0 {
  %bits = call i64 @capabilities(i64 %type)
  ret i64 %bits
}
