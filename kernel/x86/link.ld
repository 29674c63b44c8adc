/* The image runs where it is loaded. Each segment starts on a page, so each can have its own rights. */
ENTRY(pavo_multiboot_entry)

PHDRS {
    entry PT_LOAD FLAGS(5);
    text PT_LOAD FLAGS(5);
    rodata PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    note PT_NOTE FLAGS(4);
    tls PT_TLS FLAGS(4);
}

SECTIONS {
    . = 2M;
    pavo_text_start = .;
    .entry : { KEEP(*(.multiboot)) *(.text.boot) } :entry
    .note.pvh : { KEEP(*(.note.pvh)) } :entry :note
    /* pavo-pack sets this, and puts that many bytes at the image's end in place of the next three segments. */
    .packed : { pavo_packed_bytes = .; LONG(0) } :entry

    . = ALIGN(4K);
    pavo_unpacked_start = .;
    .text : ALIGN(4K) { *(.text .text.*) *(.plt .iplt) } :text

    . = ALIGN(4K);
    pavo_rodata_start = .;
    .rodata : ALIGN(4K) { *(.rodata .rodata.*) *(.data.rel.ro .data.rel.ro.*) } :rodata
    .got : { *(.got) }
    .init_array : {
        pavo_constructors_start = .;
        KEEP(*(SORT_BY_INIT_PRIORITY(.init_array.*) .init_array))
        pavo_constructors_end = .;
    }
    .rela.dyn : {
        pavo_ifuncs_start = .;
        *(.rela.dyn .rela.iplt)
        pavo_ifuncs_end = .;
    }

    . = ALIGN(4K);
    pavo_data_start = .;
    .tdata : ALIGN(64) { pavo_tls_start = .; *(.tdata .tdata.*) pavo_tls_data_end = .; } :data :tls
    .tbss : { *(.tbss .tbss.*) . = ALIGN(64); pavo_tls_end = .; } :data :tls
    .data : { *(.data .data.*) *(.got.plt .igot.plt) } :data
    .bss : { *(.bss .bss.*) *(COMMON) }

    . = ALIGN(4K);
    pavo_image_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) *(.note.gnu.* .note.ABI-tag) *(.fini_array*) }
}
