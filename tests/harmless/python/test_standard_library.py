"""Programs that look at themselves, or run in several threads or processes."""

import pytest
from harmless.comparing import assert_same, write

PROGRAMS = {
    "inspection": """
        import dataclasses, doctest, enum, inspect, logging, sys, typing
        @dataclasses.dataclass
        class Point:
            "A point."
            x: float = 0.0
            y: typing.List[int] = dataclasses.field(default_factory=lambda: list(range(2)))
        class Colour(enum.Enum):
            RED = 1.5
            CRIMSON = 1.5
            BLUE = len("ab")
        def scale(value: int, /, factor=2.0, *rest, key=None):
            '''>>> scale(2)
            4.0
            '''
            result = value * factor
            unused = [item for item in rest]
            assert sorted(locals()) == ["factor", "key", "rest", "result", "unused", "value"]
            return eval("result")
        print(Point(), list(Colour), list(vars(Point))[:4], typing.get_type_hints(Point))
        print(inspect.getsource(scale), inspect.signature(scale), scale.__code__.co_varnames)
        print(doctest.testmod(), [scale(n) for n in range(40)][-1])
        logging.basicConfig(format="%(filename)s:%(lineno)d %(funcName)s")
        logging.warning("here", stack_info=True)
    """,
    "warnings": """
        import warnings
        def old():
            warnings.warn("old", DeprecationWarning, stacklevel=2)
        for n in range(40):
            old()
            (str(n)
                .strip()
                .join([old() or ""]))
            if n == 1:
                import helper  # Its first rewriting must not make the warnings above show again.
        print(n is 1, "\\d")
    """,
    "pickle and marshal": """
        import marshal, pickle, subprocess, sys, copy
        class Box:
            def __init__(self):
                self.total = 0.0
                self.items = [n * 0.5 for n in range(40)]
        def double(x):
            y = [x * 2 for _ in "a"]
            return y[0] + 0.5
        print(pickle.dumps([Box(), double, Box]), vars(copy.deepcopy(Box())))
        code = marshal.loads(marshal.dumps(double.__code__))
        print(code.co_code, code.co_names)
        load = "import marshal, sys; print(type(lambda: 0)(marshal.load(sys.stdin.buffer)[0], {})(2))"
        sys.stdout.flush()
        subprocess.run([sys.executable, "-I", "-c", load], input=marshal.dumps([double.__code__]))
    """,
    "threads and asyncio": """
        import asyncio, concurrent.futures, sys, threading
        sys.setswitchinterval(1e-5)
        def work(n):
            rows = {key: [float(key), (n, key)] for key in range(30)}
            return sum(row[0] + row[1][0] for row in rows.values())
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            print(sum(pool.map(work, range(200))), repr(pool.submit(work, None).exception()))
        failing = threading.Thread(target=work, args=["x"], name="failing")
        failing.start()
        failing.join()
        async def numbers():
            for n in range(30):
                yield await asyncio.sleep(0, n)
        async def total():
            return sum([n + await asyncio.sleep(0, 1) async for n in numbers()])
        async def main():
            print(await asyncio.gather(total(), total()))
            await asyncio.create_task(asyncio.to_thread(work, "y"))
        asyncio.run(main())
    """,
    "processes": """
        import concurrent.futures, multiprocessing, os, sys
        def work(n):
            return __name__, 10 // len([0] * n)
        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                context = multiprocessing.get_context(method)
                child = context.Process(target=work, args=[0], name=method)
                child.start()
                child.join()
                print(child.exitcode, flush=True)
            if os.fork() == 0:
                sys.exit(len("abc"))
            print(os.wait()[1], flush=True)
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                print(pool.submit(work, 2).result(), repr(pool.submit(work, 0).exception()))
            with context.Pool(1) as pool:
                print(pool.map(work, [1, 2]))
                pool.apply(work, [0])
    """,
    "lifetimes": """
        import gc, weakref
        gc.disable()
        class Noisy:
            def __del__(self):
                print("gone", end=" ")
            def same(self, *others):
                return self
        def make():
            class Local(Noisy): pass
            return Local()
        for n in range(30):
            Noisy().same([Noisy()], {"k": Noisy()})
            print("after", end=" ")
            try:
                Noisy().same(Noisy(), 1 // 0)
            except ZeroDivisionError:
                print("caught", end=" ")
            kind = weakref.ref(type(make()))
        gc.collect()
        print(kind())
    """,
    "objects that mind being looked at": """
        class Touchy(type):
            def __hash__(cls): raise SystemExit("class hashed")
            def __eq__(cls, other): raise SystemExit("class compared")
            def __getattribute__(cls, name): raise SystemExit(f"class asked for {name}")
        def refuse(self, *arguments): raise SystemExit("looked at")
        hooks = "getattribute getattr len iter bool eq hash repr str getitem contains".split()
        kinds = [Touchy("Odd", (base,), {f"__{hook}__": refuse for hook in hooks})
                 for base in (object, list, dict, tuple, float, int, str)]
        def same(*values): return values[0]
        for _ in range(30):
            for kind in kinds:
                value = same(kind(), [kind()], {"k": kind()}, kind)
        print("untouched")
    """,
    "a timeout by alarm": """
        import signal
        def expire(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, expire)
        for attempt in range(20):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                while True:
                    row = [float(attempt), {"k": (attempt, 1.5)}]
            except TimeoutError:
                print(attempt)
    """,
    "deep recursion": """
        def depth(n):
            try:
                return depth(len([n]) + n)
            except RecursionError:
                return n
        print(depth(0) > 980, [depth(0) > 980 for _ in range(3)])
    """,
    "reloading": """
        import importlib, importlib.util, marshal, pathlib, runpy, sys
        sys.dont_write_bytecode = True
        pathlib.Path("changing.py").write_text("def f(x): return x + 1\\n")
        importlib.invalidate_caches()
        import changing
        old = changing.f
        pathlib.Path("changing.py").write_text("def f(x): return x * 1000\\n")
        importlib.reload(changing)
        print(old(1), changing.f(1), type(old)(marshal.loads(marshal.dumps(old.__code__)), {})(1))
        spec = importlib.util.spec_from_file_location("other", "changing.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        print(module.f(2), runpy.run_path("changing.py")["f"](3), runpy.run_module("changing")["f"](4))
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_as_python(tmp_path, name):
    write(tmp_path, {"program.py": PROGRAMS[name], "helper.py": "value = len([])\n"})
    assert assert_same(tmp_path, "program.py", timeout=120).stdout


def test_the_debugger_steps_through_the_programs_own_lines(tmp_path):
    program = """
        def double(x):
            y = x * 2
            return y + len([y])
        breakpoint()
        a = double(1)
        for b in [a, 2]:
            c = double(b)
        print(a, c)
    """
    write(tmp_path, {"program.py": program})
    commands = "step\n" * 4 + "where\np x\n" + "next\n" * 5 + "break 4\ncontinue\np y\nclear 1\ncontinue\n"
    assert "double()" in assert_same(tmp_path, "program.py", stdin=commands).stdout
