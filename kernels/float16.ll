; Conversions that LLVM calls on a CPU without instructions for them. The process need not have them.

define float @__extendhfsf2(half %x) #0 {
  %narrow = bitcast half %x to i16
  %bits = zext i16 %narrow to i32
  %magnitude = and i32 %bits, 32767
  %moved = shl i32 %magnitude, 13
  ; Scaling by 2^112 corrects the exponent's bias, and normalises a subnormal.
  %unbiased = bitcast i32 %moved to float
  %scaled = fmul float %unbiased, 0x46F0000000000000
  %finite = bitcast float %scaled to i32
  %special = or i32 %moved, 2139095040
  %is_special = icmp uge i32 %magnitude, 31744
  %unsigned = select i1 %is_special, i32 %special, i32 %finite
  %sign = and i32 %bits, 32768
  %sign_moved = shl i32 %sign, 16
  %signed = or i32 %unsigned, %sign_moved
  %result = bitcast i32 %signed to float
  ret float %result
}

define half @__truncdfhf2(double %x) #0 {
  %bits = bitcast double %x to i64
  %magnitude = and i64 %bits, 9223372036854775807
  %size = bitcast i64 %magnitude to double
  ; A normal result: round to even at bit 42, then correct the bias by 1008.
  %kept = lshr i64 %magnitude, 42
  %odd = and i64 %kept, 1
  %nudged = add i64 %magnitude, %odd
  %rounded = add i64 %nudged, 2199023255551
  %short = lshr i64 %rounded, 42
  %rebiased = sub i64 %short, 1032192
  %normal = call i64 @llvm.umin.i64(i64 %rebiased, i64 31744)
  ; A subnormal result: beside 2^28, a double's last bit is worth 2^-24, so the addition rounds.
  %aligned = fadd double %size, 0x41B0000000000000
  %aligned_bits = bitcast double %aligned to i64
  %subnormal = and i64 %aligned_bits, 2047
  %is_tiny = fcmp olt double %size, 0x3F10000000000000
  %number = select i1 %is_tiny, i64 %subnormal, i64 %normal
  %is_nan = fcmp uno double %x, %x
  %unsigned = select i1 %is_nan, i64 32256, i64 %number
  %top = lshr i64 %bits, 48
  %sign = and i64 %top, 32768
  %signed = or i64 %unsigned, %sign
  %narrow = trunc i64 %signed to i16
  %result = bitcast i16 %narrow to half
  ret half %result
}

define half @__truncsfhf2(float %x) #0 {
  %wide = fpext float %x to double
  %result = call half @__truncdfhf2(double %wide)
  ret half %result
}
