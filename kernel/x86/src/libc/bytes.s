# Short lengths take two overlapping moves and no loop. Longer ones take plain 8-byte moves, which under emulation are
# faster than SSE and than string instructions, until `use_wide_moves` asks for those.

.section .text.bytes, "ax"

.global pavo_memmove
pavo_memmove:
    mov rax, rdi
    cmp rdx, 16
    ja 4f
    cmp edx, 8
    jb 2f
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
2:  cmp edx, 4
    jb 2f
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
2:  test edx, edx
    jz 3f
    movzx ecx, byte ptr [rsi]
    movzx r8d, byte ptr [rsi + rdx - 1]
    mov r9d, edx
    shr r9d
    movzx esi, byte ptr [rsi + r9]
    mov [rdi], cl
    mov [rdi + r9], sil
    mov [rdi + rdx - 1], r8b
3:  ret
4:  cmp rdx, 32
    ja 2f
    mov rcx, [rsi]
    mov r8, [rsi + 8]
    mov r9, [rsi + rdx - 16]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + 8], r8
    mov [rdi + rdx - 16], r9
    mov [rdi + rdx - 8], rsi
    ret
2:  lea rcx, [rdi + rdx]
    sub rcx, rsi
    shr rcx
    cmp rcx, rdx
    jb .Loverlapping
    cmp rdx, 64
    jbe 3f
    cmp byte ptr [rip + {is_wide}], 0
    jne .Lwide
2:
.irp offset, 0,8,16,24,32,40,48,56
    mov rcx, [rsi + \offset]
    mov [rdi + \offset], rcx
.endr
    add rsi, 64
    add rdi, 64
    sub rdx, 64
    cmp rdx, 64
    ja 2b
    cmp edx, 32
    jbe 4f
3:
.irp offset, 0,8,16,24
    mov rcx, [rsi + \offset]
    mov [rdi + \offset], rcx
.endr
4:
.irp offset, 32,24,16,8
    mov rcx, [rsi + rdx - \offset]
    mov [rdi + rdx - \offset], rcx
.endr
    ret

.Lwide:
    cmp rdx, [rip + {string_min_bytes}]
    jb .Loverlapping
    mov rcx, rdx
    rep movsb
    ret

.Loverlapping:
    movups xmm0, [rsi]
    movups xmm7, [rsi + rdx - 16]
    movups xmm1, [rsi + 16]
    movups xmm6, [rsi + rdx - 32]
    cmp rdx, 64
    jbe 5f
    movups xmm2, [rsi + 32]
    movups xmm3, [rsi + 48]
    movups xmm4, [rsi + rdx - 64]
    movups xmm5, [rsi + rdx - 48]
    cmp rdx, 128
    jbe 4f
    # Both ends are in registers. The middle goes upwards, unless that would overwrite what is still to be read.
    mov ecx, 64
    lea r8, [rdx - 64]
    mov r9, rcx
    mov r10, rdi
    sub r10, rsi
    cmp r10, rdx
    jae 2f
    lea rcx, [rdx - 128]
    neg r9
2:  dec r8
    shr r8, 6
2:  movups xmm8, [rsi + rcx]
    movups xmm9, [rsi + rcx + 16]
    movups xmm10, [rsi + rcx + 32]
    movups xmm11, [rsi + rcx + 48]
    movups [rdi + rcx], xmm8
    movups [rdi + rcx + 16], xmm9
    movups [rdi + rcx + 32], xmm10
    movups [rdi + rcx + 48], xmm11
    add rcx, r9
    dec r8
    jnz 2b
4:  movups [rdi + 32], xmm2
    movups [rdi + 48], xmm3
    movups [rdi + rdx - 64], xmm4
    movups [rdi + rdx - 48], xmm5
5:  movups [rdi + 16], xmm1
    movups [rdi + rdx - 32], xmm6
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm7
    ret

.global pavo_memset
pavo_memset:
    mov rax, rdi
    movzx esi, sil
    movabs rcx, 0x0101010101010101
    imul rsi, rcx
    cmp rdx, 8
    jb 5f
    mov [rdi + rdx - 8], rsi
    cmp rdx, 64
    jbe 3f
    cmp byte ptr [rip + {is_wide}], 0
    jne 6f
2:
.irp offset, 0,8,16,24,32,40,48,56
    mov [rdi + \offset], rsi
.endr
    add rdi, 64
    sub rdx, 64
    cmp rdx, 64
    ja 2b
3:  sub rdx, 8
    jbe 4f
    mov [rdi], rsi
    add rdi, 8
    jmp 3b
4:  ret
5:  sub edx, 1
    jb 4b
    mov [rdi + rdx], sil
    jmp 5b
6:  cmp rdx, [rip + {string_min_bytes}]
    jae 7f
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
2:
.irp offset, 0,16,32,48
    movups [rdi + \offset], xmm0
.endr
    add rdi, 64
    sub rdx, 64
    cmp rdx, 64
    ja 2b
.irp offset, 64,48,32,16
    movups [rdi + rdx - \offset], xmm0
.endr
    ret
7:  mov rcx, rdx
    xchg rax, rsi
    rep stosb
    mov rax, rsi
    ret

.global pavo_memcmp
pavo_memcmp:
    cmp rdx, 8
    jb 4f
    lea r8, [rdi + rdx - 8]
    lea r9, [rsi + rdx - 8]
2:  mov rax, [rdi]
    mov rcx, [rsi]
    cmp rax, rcx
    jne 3f
    add rdi, 8
    add rsi, 8
    cmp rdi, r8
    jb 2b
    mov rax, [r8]
    mov rcx, [r9]
3:  bswap rax
    bswap rcx
    cmp rax, rcx
    seta al
    sbb al, 0
    movsx eax, al
    ret
4:  xor eax, eax
    test edx, edx
    jz 6f
5:  movzx eax, byte ptr [rdi]
    movzx ecx, byte ptr [rsi]
    sub eax, ecx
    jnz 6f
    inc rdi
    inc rsi
    dec edx
    jnz 5b
6:  ret

.if {standard_names}
.global memcpy, memmove, memset, memcmp, bcmp
.set memcpy, pavo_memmove
.set memmove, pavo_memmove
.set memset, pavo_memset
.set memcmp, pavo_memcmp
.set bcmp, pavo_memcmp
.endif
