; Whether an x86-64 processor has AVX2, FMA and BMI, and the system saves their registers.

; 0 until it is known, then 1 or 2. Asking takes many microseconds in a virtual machine.
@known = internal global i8 0

; Returns EBX above ECX. llvmlite assembles only for the machine that it runs on, so these are the bytes of
;   push rbx; mov eax, edi; xor ecx, ecx; cpuid; shl rbx, 32; mov eax, ecx; or rax, rbx; pop rbx; ret
define x86_64_sysvcc i64 @cpuid(i32 %leaf) naked noinline optnone nounwind
    prologue [18 x i8] c"\53\89\F8\31\C9\0F\A2\48\C1\E3\20\89\C8\48\09\D8\5B\C3" {
  unreachable
}

declare i64 @llvm.x86.xgetbv(i32)

define i1 @is_fast() noinline "target-features"="+xsave" {
  %old = load atomic i8, ptr @known monotonic, align 1
  %unknown = icmp eq i8 %old, 0
  br i1 %unknown, label %basic, label %done
basic:
  ; FMA, POPCNT, OSXSAVE and AVX
  %one = call x86_64_sysvcc i64 @cpuid(i32 1)
  %some = and i64 %one, u0x18801000
  %has_some = icmp eq i64 %some, u0x18801000
  br i1 %has_some, label %extended, label %done
extended:
  ; BMI and AVX2, and the state of SSE and AVX
  %seven = call x86_64_sysvcc i64 @cpuid(i32 7)
  %saved = call i64 @llvm.x86.xgetbv(i32 0)
  %more = and i64 %seven, u0x2800000000
  %state = and i64 %saved, 6
  %both = or i64 %more, %state
  %has_all = icmp eq i64 %both, u0x2800000006
  %found = select i1 %has_all, i8 2, i8 1
  br label %done
done:
  %answer = phi i8 [ %old, %0 ], [ 1, %basic ], [ %found, %extended ]
  br i1 %unknown, label %note, label %out
note:
  store atomic i8 %answer, ptr @known monotonic, align 1
  br label %out
out:
  %fast = icmp eq i8 %answer, 2
  ret i1 %fast
}
