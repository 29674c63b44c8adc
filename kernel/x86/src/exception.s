.section .text.exceptions, "ax"

.macro save_scratch
    push rcx
    push rdx
    push rsi
    push rdi
    push r8
    push r9
    push r10
    push r11
    push rbp
    mov rbp, rsp
    and rsp, -16
    sub rsp, 256
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps [rsp + 16 * \n], xmm\n
.endr
    cld
.endm

.macro restore_scratch
.irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
    movaps xmm\n, [rsp + 16 * \n]
.endr
    leave
    pop r11
    pop r10
    pop r9
    pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
.endm

# One stub of 16 bytes for each exception. Those without an error code push one.
.balign 16
.global pavo_exception_stubs
pavo_exception_stubs:
.set vector, 0
.rept 32
.balign 16
.if ((0x60227d00 >> vector) & 1) == 0
    push 0
.endif
    .byte 0x6a, vector
    jmp .Lexception
.set vector, vector + 1
.endr

.Lexception:
    push rax
    save_scratch
    lea rdi, [rbp + 80]
    call {exception}
    restore_scratch
    add rsp, 16
    iretq

# A load from an absent page of the window moves to the fiber's own stack, below the red zone, so that the fiber can
# be parked. Pushing there may fault to grow that stack and overwrite this one, so nothing is left on this one.
.global pavo_page_fault
pavo_page_fault:
    push rax
    cmp qword ptr [rsp + 8], 0
    jne 2f
    mov rax, cr2
    mov gs:[{scratch}], rax
    shr rax, {window_bits}
    cmp eax, {window_tag}
    jne 2f
    pop qword ptr gs:[{scratch} + 8]
    mov rax, [rsp + 8]
    mov gs:[{scratch} + 16], rax
    mov rax, [rsp + 24]
    mov gs:[{scratch} + 24], rax
    mov rsp, [rsp + 32]
    sub rsp, 128
    push qword ptr gs:[{scratch} + 16]
    push qword ptr gs:[{scratch} + 24]
    push qword ptr gs:[{scratch} + 8]
    save_scratch
    mov rdi, gs:[{scratch}]
    call {window_fault}
    restore_scratch
    popfq
    ret 128
2:  pop rax
    push 14
    jmp .Lexception

# Interrupts are enabled only in this function, so the handler returns straight to its caller, with them disabled.
# Resuming it instead could run the hlt after the interrupt, if an NMI or SMI had come between the two instructions.
.global pavo_halt, pavo_interrupt
pavo_halt:
    sti
    hlt
    cli
    ret
pavo_interrupt:
    mov rsp, [rsp + 24]
    ret
