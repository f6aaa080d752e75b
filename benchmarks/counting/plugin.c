/* A qemu 7.2 plugin that counts executed blocks and simulates LRU write-back caches, for each core and phase.

   The guest sends commands as getppid(MAGIC, command, argument). Code is instrumented only between START and STOP.
   A phase is the work between two barriers, and a segment is one core's part of a phase. Each core's L1 cache is
   simulated during the run, and its misses are recorded. STOP replays them twice through the outer caches, once to warm
   them and once to count, with the cores of a phase interleaved. So the result does not depend on the host's scheduler.
   Debian ships no header for qemu's plugin interface. */
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

uint64_t qemu_plugin_tb_vaddr(void *);
size_t qemu_plugin_tb_n_insns(void *);
void *qemu_plugin_tb_get_insn(void *, size_t);
const uint32_t *qemu_plugin_insn_data(void *);
bool qemu_plugin_mem_is_store(uint32_t);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int, int, void *);
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void *);
void qemu_plugin_reset(uint64_t, void (*)(uint64_t));
int qemu_plugin_version = 1;

enum { FUTEX = 98, GETPPID = 173, FUTEX_WAKE = 1, MAGIC = 0x74766d, READ_AND_WRITE = 3 };
enum { START, STOP, NEXT_LAUNCH, BARRIER, SELECT_CORE };
enum { LINE_BYTES = 64, MAX_CORES = 8, MAX_THREADS = 256, MAX_BLOCKS = 1 << 20 };
enum { READ_MISS, WRITE_MISS, WRITE_BACK };

/* An entry is a line address times two, plus a dirty bit. A set is ordered from most to least recently used. */
typedef struct { uint64_t set_count, way_count, *entries; } Cache;
typedef struct { uint64_t *items, length, capacity; } List;
typedef struct { uint64_t address, instruction_count; uint32_t code[]; } Block;
typedef struct {
  uint64_t phase, launch, l3_transfers, dram_transfers;
  List misses;     /* A line address times four, plus the type of the miss. */
  List run_counts; /* Pairs of a block index and a count. */
} Segment;
typedef struct {
  Cache l1, l2;
  Segment *segment;
  List segments, executed_blocks;
  uint64_t run_counts[MAX_BLOCKS];
} Core;

static Core cores[MAX_CORES], *thread_cores[MAX_THREADS];
static Cache shared_cache;
static Block *blocks[MAX_BLOCKS];
static _Atomic uint64_t block_count, core_count, phase, launch;
static bool is_recording;

static void append_item(List *list, uint64_t item) {
  if (list->length == list->capacity)
    list->items = realloc(list->items, (list->capacity = 2 * list->capacity + 64) * sizeof item);
  list->items[list->length++] = item;
}

static void reset_cache(Cache *cache, uint64_t size, uint64_t way_count) {
  free(cache->entries);
  *cache = (Cache){size ? size / LINE_BYTES / way_count : 0, way_count, calloc(size / LINE_BYTES, sizeof(uint64_t))};
}

static inline uint64_t *get_set(Cache *cache, uint64_t line) {
  return cache->entries + (line & (cache->set_count - 1)) * cache->way_count;
}

/* Makes `line` the most recently used. Returns its previous entry on a hit, and the evicted entry on a miss. */
static inline uint64_t touch_line(Cache *cache, uint64_t line, bool is_store) {
  uint64_t *set = get_set(cache, line), entry = set[0];
  for (uint64_t way = 1; way < cache->way_count && entry >> 1 != line; way++) {
    uint64_t next_entry = set[way];
    set[way] = entry;
    entry = next_entry;
  }
  set[0] = (entry >> 1 == line ? entry : line << 1) | is_store;
  return entry;
}

static void access_shared_cache(Segment *segment, uint64_t line, bool is_write_back) {
  uint64_t entry = touch_line(&shared_cache, line, is_write_back);
  if (entry >> 1 != line) segment->dram_transfers += (entry & 1) + !is_write_back;
}

/* Returns whether another core's L2 cache holds `line`. */
static bool snoop_line(Core *requester, uint64_t line, bool invalidate) {
  bool is_present = false;
  for (Core *core = cores; core < cores + core_count; core++) {
    uint64_t *set = get_set(&core->l2, line), way_count = core->l2.way_count;
    for (uint64_t way = 0; core != requester && way < way_count; way++) {
      if (set[way] >> 1 != line) continue;
      is_present = true;
      if (invalidate) memmove(set + way, set + way + 1, (way_count - way - 1) * sizeof *set), set[way_count - 1] = 0;
    }
  }
  return is_present;
}

static void replay_miss(Core *core, Segment *segment, uint64_t miss) {
  uint64_t line = miss >> 2, type = miss & 3;
  if (!core->l2.set_count) return access_shared_cache(segment, line, type == WRITE_BACK);
  uint64_t entry = touch_line(&core->l2, line, type == WRITE_BACK);
  bool is_hit = entry >> 1 == line;
  bool is_in_other_core = (!is_hit || type != READ_MISS) && snoop_line(core, line, type != READ_MISS);
  if (is_hit) return;
  if (entry & 1) segment->l3_transfers++, access_shared_cache(segment, entry >> 1, true);
  if (type == WRITE_BACK) return;
  segment->l3_transfers++;
  if (!is_in_other_core) access_shared_cache(segment, line, false);
}

static void replay_misses(void) {
  uint64_t next_indices[MAX_CORES] = {0};
  for (uint64_t replayed_phase = 0; replayed_phase <= phase; replayed_phase++) {
    Segment *segments[MAX_CORES] = {0};
    uint64_t max_length = 0;
    for (uint64_t index = 0; index < core_count; index++) {
      if (next_indices[index] == cores[index].segments.length) continue;
      Segment *segment = (Segment *)cores[index].segments.items[next_indices[index]];
      if (segment->phase != replayed_phase) continue;
      segments[index] = segment, next_indices[index]++;
      segment->l3_transfers = segment->dram_transfers = 0;
      if (segment->misses.length > max_length) max_length = segment->misses.length;
    }
    for (uint64_t position = 0; position < max_length; position++)
      for (uint64_t index = 0; index < core_count; index++)
        if (segments[index] && position < segments[index]->misses.length)
          replay_miss(cores + index, segments[index], segments[index]->misses.items[position]);
  }
}

static void close_segment(Core *core) {
  for (uint64_t position = 0; position < core->executed_blocks.length; position++) {
    uint64_t block_index = core->executed_blocks.items[position];
    append_item(&core->segment->run_counts, block_index);
    append_item(&core->segment->run_counts, core->run_counts[block_index]);
    core->run_counts[block_index] = 0;
  }
  core->executed_blocks.length = 0;
  core->segment = NULL;
}

static void count_block(unsigned thread, void *block_index) {
  if (!is_recording) return;
  if (thread >= MAX_THREADS || (!thread_cores[thread] && core_count == MAX_CORES)) abort();
  Core *core = thread_cores[thread] ?: (thread_cores[thread] = cores + core_count++);
  if (!core->segment || core->segment->phase != phase) {
    close_segment(core);
    core->segment = calloc(1, sizeof(Segment));
    core->segment->phase = phase, core->segment->launch = launch;
    append_item(&core->segments, (uint64_t)core->segment);
  }
  if (!core->run_counts[(uint64_t)block_index]++) append_item(&core->executed_blocks, (uint64_t)block_index);
}

static void simulate_access(unsigned thread, uint32_t info, uint64_t address, void *unused) {
  if (!is_recording) return;
  Core *core = thread_cores[thread];
  uint64_t line = address / LINE_BYTES;
  if (*get_set(&core->l1, line) == (line << 1 | 1)) return;
  bool is_store = qemu_plugin_mem_is_store(info);
  uint64_t entry = touch_line(&core->l1, line, is_store);
  if (entry >> 1 == line) return;
  if (entry & 1) append_item(&core->segment->misses, entry >> 1 << 2 | WRITE_BACK);
  append_item(&core->segment->misses, line << 2 | (is_store ? WRITE_MISS : READ_MISS));
}

static void instrument_block(uint64_t id, void *translation) {
  uint64_t instruction_count = qemu_plugin_tb_n_insns(translation), block_index = block_count++;
  if (block_index >= MAX_BLOCKS) abort();
  Block *block = blocks[block_index] = malloc(sizeof(Block) + instruction_count * sizeof(uint32_t));
  block->address = qemu_plugin_tb_vaddr(translation), block->instruction_count = instruction_count;
  qemu_plugin_register_vcpu_tb_exec_cb(translation, count_block, 0, (void *)block_index);
  for (uint64_t index = 0; index < instruction_count; index++) {
    void *instruction = qemu_plugin_tb_get_insn(translation, index);
    block->code[index] = *qemu_plugin_insn_data(instruction);
    if (shared_cache.set_count) qemu_plugin_register_vcpu_mem_cb(instruction, simulate_access, 0, READ_AND_WRITE, NULL);
  }
}

/* Writes the fields of `tracer.Trace` as JSON, and frees the recording. */
static void write_trace(const char *path) {
  FILE *file = fopen(path, "w");
  const char *separator = "";
  fputs("{\"blocks\": [", file);
  for (uint64_t index = 0; index < block_count; free(blocks[index++])) {
    fprintf(file, "%s[%lu, \"", index ? "," : "", blocks[index]->address);
    for (uint64_t offset = 0; offset < blocks[index]->instruction_count; offset++)
      fprintf(file, "%08x", __builtin_bswap32(blocks[index]->code[offset]));
    fputs("\"]", file);
  }
  fputs("], \"segments\": [", file);
  for (Core *core = cores; core < cores + core_count; core++->segments.length = 0)
    for (uint64_t index = 0; index < core->segments.length; index++, separator = ",") {
      Segment *segment = (Segment *)core->segments.items[index];
      uint64_t *counts = segment->run_counts.items;
      fprintf(file, "%s[%lu, %lu, {", separator, segment->launch, segment->phase);
      for (uint64_t position = 0; position < segment->run_counts.length; position += 2)
        fprintf(file, "%s\"%lu\": %lu", position ? "," : "", counts[position], counts[position + 1]);
      fprintf(file, "}, %lu, %lu, %lu]", segment->misses.length * LINE_BYTES, segment->l3_transfers * LINE_BYTES,
              segment->dram_transfers * LINE_BYTES);
      free(counts), free(segment->misses.items), free(segment);
    }
  fputs("]}", file);
  fclose(file);
}

static void register_callbacks(uint64_t id);

/* `geometry` holds the size and the way count of the L1, the private L2 and the shared cache. A size of 0 omits it. */
static void start_recording(unsigned thread, const uint64_t *geometry) {
  for (Core *core = cores; core < cores + MAX_CORES; core++)
    reset_cache(&core->l1, geometry[0], geometry[1]), reset_cache(&core->l2, geometry[2], geometry[3]);
  reset_cache(&shared_cache, geometry[4], geometry[5]);
  memset(thread_cores, 0, sizeof thread_cores);
  thread_cores[thread] = cores, core_count = 1, block_count = phase = launch = 0;
  is_recording = true;
}

static void stop_recording(const char *path) {
  is_recording = false;
  for (Core *core = cores; core < cores + core_count; core++) close_segment(core);
  replay_misses(), replay_misses();
  write_trace(path);
}

/* In user mode, an address in the guest is also an address in the host. */
static void handle_syscall(uint64_t id, unsigned thread, int64_t number, uint64_t first, uint64_t second,
                           uint64_t third) {
  /* The last thread to reach an OpenMP barrier wakes all the others. */
  if (number == FUTEX && (second & 0x7f) == FUTEX_WAKE && (int)third == INT_MAX) phase++;
  if (number != GETPPID || first != MAGIC) return;
  if (second == START) start_recording(thread, (const uint64_t *)third), qemu_plugin_reset(id, register_callbacks);
  if (!is_recording) return;
  if (second == STOP) stop_recording((const char *)third), qemu_plugin_reset(id, register_callbacks);
  if (second == NEXT_LAUNCH) launch++, phase++;
  if (second == BARRIER) phase++;
  if (second == SELECT_CORE) {
    thread_cores[thread] = cores + third;
    if (third >= core_count) core_count = third + 1;
  }
}

/* A reset discards all translated code, so that it is translated again with or without instrumentation. */
static void register_callbacks(uint64_t id) {
  qemu_plugin_register_vcpu_syscall_cb(id, handle_syscall);
  if (is_recording) qemu_plugin_register_vcpu_tb_trans_cb(id, instrument_block);
}

int qemu_plugin_install(uint64_t id, void *info, int argument_count, char **arguments) {
  register_callbacks(id);
  return 0;
}
