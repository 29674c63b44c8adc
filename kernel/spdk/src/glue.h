/* What the glue gets from the kernel. host.rs and relay.rs define these. */

#pragma once

#include <spdk/env.h>
#include <spdk/version.h>

#if SPDK_VERSION_MAJOR < 25
#error "Pavo needs SPDK 25.01 or later, whose NVMe driver can raise interrupts"
#endif

/* A relay::View. */
struct pavo_function;

void *pavo_spdk_allocate(size_t size, size_t alignment, bool for_device);
size_t pavo_spdk_size(void *block);
void pavo_spdk_free(void *block);
/* All ones if the byte is not mapped. */
uint64_t pavo_spdk_physical(const void *byte);
void *pavo_spdk_map_bar(const struct pavo_function *function, uint32_t bar, uint64_t *physical, uint64_t *size);
uint32_t pavo_spdk_read_config(const struct pavo_function *function, uint32_t offset);
void pavo_spdk_write_config(const struct pavo_function *function, uint32_t offset, uint32_t value);
uint64_t pavo_spdk_nanos(void);
void pavo_spdk_random(void *bytes, size_t count);
void pavo_spdk_log(const char *line);
void pavo_spdk_relay_admin_queues(void);

/* Makes a function the one that SPDK's next probe finds. */
bool pavo_env_offer(const struct pavo_function *function, struct spdk_pci_addr address);
