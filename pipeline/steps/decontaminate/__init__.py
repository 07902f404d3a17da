"""--decontaminate: reads evaluation files, indexes their passages, and drops the documents that hold one."""
