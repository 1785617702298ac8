"""Which of tensorsan's parts attaches to which library. Each is imported only after that library."""

# Once a module is imported: what is off if its hook fails, and the function that installs the hook.
# The function is called with that module, the tracker or the inspector, and the patches.
ORIGIN_HOOKS = (
    ("torch.utils.data._utils.fetch", "following values through DataLoader", "loaders.follow_collate"),
    ("multiprocessing.queues", "following values between processes", "transport.carry_through_queues"),
    (
        "multiprocessing.popen_spawn_posix",
        "following values into new processes",
        "transport.carry_to_spawned",
    ),
    ("multiprocessing.popen_forkserver", "following values into new processes", "transport.carry_to_spawned"),
    (
        "torch._dynamo.bytecode_transformation",
        "hiding probes from torch.compile",
        "compilers.hide_from_dynamo",
    ),
    ("numba.core.bytecode", "hiding probes from numba", "compilers.hide_from_numba"),
    ("cloudpickle.cloudpickle", "hiding probes from cloudpickle", "compilers.hide_from_cloudpickle"),
)
CHECK_HOOKS = (
    ("torch", "repairing PyTorch's operations", "torch.install"),
    ("threading", "explaining errors of threads", "escapes.follow_threads"),
    ("multiprocessing.process", "explaining errors of processes", "escapes.follow_processes"),
    ("multiprocessing.pool", "explaining errors of process pools", "escapes.follow_pool"),
    ("concurrent.futures.process", "explaining errors of process pools", "escapes.follow_executor"),
    ("torch._utils", "explaining errors of DataLoader workers", "escapes.follow_torch_workers"),
)
# Checks that hear of the user's own expressions in any program. Each is made with the inspector.
OBSERVERS = ("receivers.Receivers", "discarded.DiscardedConversions")
