/* Memory that goes when its module is unloaded. */
__attribute__((visibility("default"), aligned(4096))) char plugin_memory[1 << 20];
