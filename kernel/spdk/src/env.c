/* SPDK's env API on Pavo's kernel: memory, time and PCI. There is one process, and no hot-plug. */

#include "glue.h"

#define PAGE_BYTES 4096

/* Tracing is off while this is null. */
void *g_trace_file;

void spdk_trace_add_register_fn(void *function)
{
}

void *spdk_zmalloc(size_t size, size_t alignment, uint64_t *unused, int numa_id, uint32_t flags)
{
    return pavo_spdk_allocate(size, alignment, flags & SPDK_MALLOC_DMA);
}

void *spdk_dma_zmalloc(size_t size, size_t alignment, uint64_t *unused)
{
    return pavo_spdk_allocate(size, alignment, true);
}

void *spdk_realloc(void *old, size_t size, size_t alignment)
{
    void *block = pavo_spdk_allocate(size, alignment, false);
    if (block && old) {
        size_t old_size = pavo_spdk_size(old);
        memcpy(block, old, old_size < size ? old_size : size);
        pavo_spdk_free(old);
    }
    return block;
}

void spdk_free(void *block)
{
    pavo_spdk_free(block);
}

void *spdk_memzone_reserve(const char *name, size_t size, int numa_id, unsigned flags)
{
    return pavo_spdk_allocate(size, 0, false);
}

uint64_t spdk_vtophys(const void *byte, uint64_t *size)
{
    uint64_t start = pavo_spdk_physical(byte);
    if (size) {
        uint64_t run = PAGE_BYTES - start % PAGE_BYTES;
        while (run < *size && pavo_spdk_physical((const char *)byte + run) == start + run)
            run += PAGE_BYTES;
        *size = run < *size ? run : *size;
    }
    return start;
}

bool spdk_process_is_primary(void)
{
    return true;
}

uint64_t spdk_get_ticks(void)
{
    return pavo_spdk_nanos();
}

uint64_t spdk_get_ticks_hz(void)
{
    return 1000000000;
}

void spdk_delay_us(unsigned micros)
{
    for (uint64_t end = pavo_spdk_nanos() + micros * UINT64_C(1000); pavo_spdk_nanos() < end;)
        __builtin_ia32_pause();
}

static struct spdk_pci_device *offered;

bool pavo_env_offer(const struct pavo_function *function, struct spdk_pci_addr address)
{
    uint32_t id = pavo_spdk_read_config(function, 0), subsystem = pavo_spdk_read_config(function, 0x2c);
    offered = malloc(sizeof *offered);
    if (offered)
        *offered = (struct spdk_pci_device){
            .dev_handle = (void *)function,
            .addr = address,
            .id = {pavo_spdk_read_config(function, 8) >> 8, id, id >> 16, subsystem, subsystem >> 16},
            .numa_id = SPDK_ENV_NUMA_ID_ANY,
            .type = "pci",
        };
    return offered;
}

int spdk_pci_device_attach(struct spdk_pci_driver *driver, spdk_pci_enum_cb found, void *context,
                           struct spdk_pci_addr *address)
{
    return found(context, offered);
}

void spdk_pci_device_detach(struct spdk_pci_device *device)
{
    free(device);
}

int spdk_pci_device_map_bar(struct spdk_pci_device *device, uint32_t bar, void **mapped, uint64_t *physical,
                            uint64_t *size)
{
    *mapped = pavo_spdk_map_bar(device->dev_handle, bar, physical, size);
    return *mapped ? 0 : -ENOMEM;
}

int spdk_pci_device_cfg_read16(struct spdk_pci_device *device, uint16_t *value, uint32_t offset)
{
    *value = pavo_spdk_read_config(device->dev_handle, offset & ~3u) >> 8 * (offset & 2);
    return 0;
}

int spdk_pci_device_cfg_write16(struct spdk_pci_device *device, uint16_t value, uint32_t offset)
{
    uint32_t shift = 8 * (offset & 2), word = pavo_spdk_read_config(device->dev_handle, offset & ~3u);
    pavo_spdk_write_config(device->dev_handle, offset & ~3u, (word & ~(0xffffu << shift)) | (uint32_t)value << shift);
    return 0;
}

struct spdk_pci_addr spdk_pci_device_get_addr(struct spdk_pci_device *device)
{
    return device->addr;
}

struct spdk_pci_id spdk_pci_device_get_id(struct spdk_pci_device *device)
{
    return device->id;
}

int spdk_pci_addr_fmt(char *text, size_t size, const struct spdk_pci_addr *address)
{
    int length = snprintf(text, size, "%04x:%02x:%02x.%x", address->domain, address->bus, address->dev, address->func);
    return (size_t)length < size ? 0 : -1;
}

int spdk_pci_addr_parse(struct spdk_pci_addr *address, const char *text)
{
    int fields = sscanf(text, "%x:%hhx:%hhx.%hhx", &address->domain, &address->bus, &address->dev, &address->func);
    return fields == 4 ? 0 : -EINVAL;
}

static int64_t ordinal(const struct spdk_pci_addr *address)
{
    return (int64_t)address->domain << 24 | address->bus << 16 | address->dev << 8 | address->func;
}

int spdk_pci_addr_compare(const struct spdk_pci_addr *left, const struct spdk_pci_addr *right)
{
    return (ordinal(left) > ordinal(right)) - (ordinal(left) < ordinal(right));
}

/* The kernel finds the devices, owns them, keeps them mapped and routes their interrupts, so these have no work. */

void spdk_pci_driver_register(const char *name, struct spdk_pci_id *ids, uint32_t flags) {}
struct spdk_pci_driver *spdk_pci_nvme_get_driver(void) { return NULL; }
int spdk_pci_device_claim(struct spdk_pci_device *device) { return 0; }
void spdk_pci_device_unclaim(struct spdk_pci_device *device) {}
int spdk_pci_device_unmap_bar(struct spdk_pci_device *device, uint32_t bar, void *mapped) { return 0; }
int spdk_pci_device_enable_interrupts(struct spdk_pci_device *device, uint32_t count) { return 0; }
int spdk_pci_device_disable_interrupts(struct spdk_pci_device *device) { return 0; }
bool spdk_pci_device_is_removed(struct spdk_pci_device *device) { return false; }
int spdk_pci_event_listen(void) { return -ENOTSUP; }
int spdk_pci_register_error_handler(spdk_pci_error_handler handler, void *context) { return 0; }
