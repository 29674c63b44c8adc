/* The calls into SPDK's NVMe driver. They are in C so that every structure comes from the installed headers. */

#include "glue.h"

#include <spdk/log.h>
#include <spdk/nvme.h>

#define ADMIN_PENDING -1

/* controller.rs reads the first three fields. */
struct pavo_queue {
    /* Each completion since the list was last emptied: its status above its tag. */
    uint32_t *done;
    uint32_t done_count;
    uint32_t id;
    struct spdk_nvme_ctrlr *nvme;
    struct spdk_nvme_qpair *pair;
    struct pavo_queue *next;
    struct tag {
        struct pavo_queue *owner;
        uint32_t number;
    } tags[];
};

struct pavo_controller {
    struct spdk_nvme_ctrlr *nvme;
    struct pavo_queue *queues;
    int admin_status;
};

/* A controller::Status. */
static uint32_t status_of(const struct spdk_nvme_cpl *completion)
{
    return completion->status.dnr << 14 | completion->status.sct << 8 | completion->status.sc;
}

static void complete(void *context, const struct spdk_nvme_cpl *completion)
{
    struct tag *tag = context;
    tag->owner->done[tag->owner->done_count++] = status_of(completion) << 16 | tag->number;
}

static void complete_admin(void *context, const struct spdk_nvme_cpl *completion)
{
    ((struct pavo_controller *)context)->admin_status = status_of(completion);
}

static void log_line(int level, const char *file, int line, const char *function, const char *format,
                     va_list arguments)
{
    char text[256];
    if (level <= SPDK_LOG_WARN) {
        vsnprintf(text, sizeof text, format, arguments);
        pavo_spdk_log(text);
    }
}

struct pavo_controller *pavo_controller_start(const struct pavo_function *function, uint32_t segment, uint8_t bus,
                                              uint8_t device, uint8_t number, uint32_t queues, uint32_t commands,
                                              bool interrupts)
{
    struct spdk_pci_addr address = {segment, bus, device, number};
    struct spdk_nvme_transport_id id = {0};
    struct spdk_nvme_ctrlr_opts options;

    spdk_log_open(log_line);
    /* Nothing else names the PCIe transport, and the linker would leave it out. */
    spdk_nvme_pcie_set_hotplug_filter(NULL);
    spdk_nvme_trid_populate_transport(&id, SPDK_NVME_TRANSPORT_PCIE);
    spdk_pci_addr_fmt(id.traddr, sizeof id.traddr, &address);
    spdk_nvme_ctrlr_get_default_ctrlr_opts(&options, sizeof options);
    options.num_io_queues = queues;
    /* SPDK keeps a quarter of a queue's entries unused. */
    options.io_queue_size = options.io_queue_requests = commands * 4 / 3 + 4;
    options.enable_interrupts = interrupts;
    options.use_cmb_sqs = false;
    options.keep_alive_timeout_ms = 0;
    options.transport_retry_count = 0;
    options.disable_error_logging = true;

    struct pavo_controller *self = calloc(1, sizeof *self);
    if (self && pavo_env_offer(function, address) && (self->nvme = spdk_nvme_connect(&id, &options, sizeof options)))
        return self;
    free(self);
    return NULL;
}

/* Returns null once the controller has no more queues to give. */
struct pavo_queue *pavo_controller_add_queue(struct pavo_controller *owner, uint32_t commands)
{
    uint32_t granted = spdk_nvme_ctrlr_get_opts(owner->nvme)->num_io_queues;
    for (struct pavo_queue *other = owner->queues; other; other = other->next)
        granted--;
    struct pavo_queue *self = calloc(1, sizeof *self + commands * (sizeof *self->tags + sizeof *self->done));
    if (!self || !granted || !(self->pair = spdk_nvme_ctrlr_alloc_io_qpair(owner->nvme, NULL, 0))) {
        free(self);
        return NULL;
    }
    self->done = (uint32_t *)(self->tags + commands);
    self->id = spdk_nvme_qpair_get_id(self->pair);
    self->nvme = owner->nvme;
    for (uint32_t tag = 0; tag < commands; tag++)
        self->tags[tag] = (struct tag){self, tag};
    self->next = owner->queues;
    return owner->queues = self;
}

void pavo_queue_submit(struct pavo_queue *self, const struct spdk_nvme_cmd *entry)
{
    struct spdk_nvme_cmd command = *entry;
    struct tag *tag = &self->tags[command.cid];
    if (spdk_nvme_ctrlr_io_cmd_raw_no_payload_build(self->nvme, self->pair, &command, complete, tag) != 0)
        complete(tag, &(struct spdk_nvme_cpl){.status.sc = SPDK_NVME_SC_INTERNAL_DEVICE_ERROR});
}

void pavo_queue_poll(struct pavo_queue *self)
{
    spdk_nvme_qpair_process_completions(self->pair, 0);
}

void pavo_controller_begin_identify(struct pavo_controller *self, uint32_t what, uint32_t namespace, void *page)
{
    struct spdk_nvme_cmd command = {.opc = SPDK_NVME_OPC_IDENTIFY, .nsid = namespace, .cdw10 = what};
    self->admin_status = ADMIN_PENDING;
    if (spdk_nvme_ctrlr_cmd_admin_raw(self->nvme, &command, page, 4096, complete_admin, self) != 0)
        self->admin_status = SPDK_NVME_SC_INTERNAL_DEVICE_ERROR;
}

/* Returns the command's status, or a negative number while it has none. */
int pavo_controller_poll_identify(struct pavo_controller *self)
{
    spdk_nvme_ctrlr_process_admin_completions(self->nvme);
    return self->admin_status;
}

uint32_t pavo_controller_ready_timeout_ms(struct pavo_controller *self)
{
    return 500 * (1 + spdk_nvme_ctrlr_get_regs_cap(self->nvme).bits.to);
}

bool pavo_controller_has_failed(struct pavo_controller *self)
{
    return spdk_nvme_ctrlr_get_regs_csts(self->nvme).bits.cfs;
}

void pavo_controller_stop(struct pavo_controller *self)
{
    spdk_nvme_ctrlr_disconnect(self->nvme);
}

bool pavo_controller_has_stopped(struct pavo_controller *self)
{
    return spdk_nvme_ctrlr_process_admin_completions(self->nvme) == -ENXIO &&
           !spdk_nvme_ctrlr_get_regs_csts(self->nvme).bits.rdy;
}

void pavo_controller_restart(struct pavo_controller *self)
{
    spdk_nvme_ctrlr_reconnect_async(self->nvme);
}

/* Returns 0 once it has restarted, a positive number until then, and a negative one if it cannot. */
int pavo_controller_poll_restart(struct pavo_controller *self)
{
    int error = spdk_nvme_ctrlr_reconnect_poll_async(self->nvme);
    if (error)
        return error == -EAGAIN ? 1 : -1;
    /* SPDK aborts the old commands at a queue's first poll, and the caller has already dealt with them. */
    for (struct pavo_queue *queue = self->queues; queue && error >= 0; queue = queue->next) {
        error = spdk_nvme_qpair_process_completions(queue->pair, 0);
        queue->done_count = 0;
    }
    return error < 0 ? -1 : 0;
}

int pavo_controller_shut_down(struct pavo_controller *self)
{
    for (struct pavo_queue *queue = self->queues; queue; queue = queue->next)
        spdk_nvme_ctrlr_free_io_qpair(queue->pair);
    return spdk_nvme_detach(self->nvme);
}
