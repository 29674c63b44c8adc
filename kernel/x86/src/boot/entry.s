# Both loaders enter in 32-bit protected mode with paging off and their information's address in ebx.

.section .multiboot, "ax"
.balign 8
2:  .long 0xe85250d6, 0, 3f - 2b, -(0xe85250d6 + (3f - 2b))
    # Console flags, optional: text mode will do.
    .short 4, 1
    .long 12, 2
.balign 8
    # Framebuffer, optional: any mode.
    .short 5, 1
    .long 20, 0, 0, 0
.balign 8
    .long 0, 8
3:

.section .note.pvh, "a", @note
.balign 4
    .long 4, 8, 18
    .asciz "Xen"
    .quad pavo_pvh_entry

.macro enter_long_mode
    mov eax, 0x660              # PAE, MCE, OSFXSR, OSXMMEXCPT
    mov cr4, eax
    mov ecx, 0xc0000080
    rdmsr
    or eax, 0x900               # long mode, no-execute
    wrmsr
    mov eax, 0x80010033         # PG, WP, NE, ET, MP, PE
    mov cr0, eax
    .byte 0xea                  # a far jump
    .long 2f
    .short 8

.code64
2:  xor eax, eax
    mov ds, eax
    mov es, eax
    mov ss, eax
    mov fs, eax
    mov gs, eax
    fninit
.endm

.section .text.boot, "ax"
.code32
pavo_pvh_entry:
    xor eax, eax
.global pavo_multiboot_entry
pavo_multiboot_entry:
    cli
    cld
    mov ebp, eax
    mov esp, offset pavo_scheduler_stack_top
    call .Lunpack

    # Map the first 4 GiB to themselves, until the kernel has made its own tables.
    mov edi, offset .Lboot_tables
    mov ecx, 6 * 1024
    xor eax, eax
    rep stosd
    mov edi, offset .Lboot_tables
    lea eax, [edi + 0x1003]
    mov [edi], eax
2:  add eax, 0x1000
    mov [edi + 0x1000 + ecx * 8], eax
    inc ecx
    cmp ecx, 4
    jne 2b
    mov eax, 0x83
    xor ecx, ecx
2:  mov [edi + 0x2000 + ecx * 8], eax
    add eax, 0x200000
    inc ecx
    cmp ecx, 2048
    jne 2b
    mov cr3, edi
    lgdt [.Lboot_gdt_pointer]
    enter_long_mode
    lea rsp, [rip + pavo_scheduler_stack_top]
    mov edi, ebp
    mov esi, ebx
    call {start}
    ud2

# Unpacks the rest of the image, if it is packed. It is an LZ4 block: sequences of a token, literals and a match, of which the
# last has no match. The token's halves begin the two lengths.
.code32
.Lunpack:
    mov esi, offset pavo_image_end
    mov edi, offset pavo_unpacked_start
    cmp dword ptr [pavo_packed_bytes], 0
    je 3f
2:  movzx edx, byte ptr [esi]
    inc esi
    mov ecx, edx
    shr ecx, 4
    call .Lfinish_length
    rep movsb
    mov eax, offset pavo_image_end
    add eax, [pavo_packed_bytes]
    cmp esi, eax
    jae 3f
    mov ecx, edx
    and ecx, 15
    movzx edx, word ptr [esi]
    add esi, 2
    call .Lfinish_length
    add ecx, 4
    push esi
    mov esi, edi
    sub esi, edx
    rep movsb
    pop esi
    jmp 2b

.Lfinish_length:
    cmp ecx, 15
    jne 3f
2:  movzx eax, byte ptr [esi]
    inc esi
    add ecx, eax
    cmp eax, 255
    je 2b
3:  ret

# A further core comes here from the trampoline, and goes straight to the kernel's own tables.
.code32
.Lfurther_core:
    mov eax, offset {tables}
    mov cr3, eax
    enter_long_mode
    mov rsp, [rip + {launch}]
    mov rdi, rsp
    call {enter}
    ud2

.section .rodata.boot, "a"
.balign 8
.Lboot_gdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf9b000000ffff

# A further core starts in real mode, in a copy of this at the start of a low page.
.global pavo_trampoline_start, pavo_trampoline_end
.code16
pavo_trampoline_start:
    cli
    cld
    .byte 0x66, 0x2e, 0x0f, 0x01, 0x16  # lgdt, with a base of 32 bits, through CS
    .short .Lboot_gdt_pointer - pavo_trampoline_start
    mov eax, 0x11               # ET, PE, and the caches on
    mov cr0, eax
    .byte 0x66, 0xea            # a far jump, to an address of 32 bits
    .long .Lfurther_core
    .short 16
.Lboot_gdt_pointer:
    .short 23
    .long .Lboot_gdt
pavo_trampoline_end:
.code64

.section .bss.boot, "aw", @nobits
.balign 4096
.Lboot_tables:
    .skip 6 * 4096

.macro stack name, bytes
.global pavo_\name\()_stack_guard, pavo_\name\()_stack_top
pavo_\name\()_stack_guard:
    .skip 4096 + \bytes
pavo_\name\()_stack_top:
.endm
stack scheduler, 0x40000
stack exception, 0x10000
stack interrupt, 0x1000
stack emergency, 0x8000
