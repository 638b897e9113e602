"""Started by tests/e2e/sdk.rs, which gives it a running gate and the installed wheel."""

import asyncio
import inspect
import os
import re
import subprocess
import tempfile
import threading
import time
import unittest
import urllib.request
from pathlib import Path

from portcullis import Refusal, SandboxError, secure_sandbox_for_agent

URL = os.environ["ALLOWED_URL"]
HOST = URL.split("/")[2]
FETCH = f"import urllib.request; urllib.request.urlopen({URL!r}).status"
RICH = r"""
class Rich:
    def _repr_html_(self): return "<b>bold</b>"
    def _repr_png_(self): return b"\x89PNG\r\n\x1a\n", {}
    def _repr_svg_(self): raise ValueError
display(Rich(), Rich)
{"a": [1, None]}
"""
GARBAGE = r"""
import os
for descriptor in range(3, 30):
    try: os.write(descriptor, b"x\n")
    except OSError: pass
while True: pass
"""
STORM = """
import os, time
while True:
    try: os.fork() or os.setsid()
    except OSError: time.sleep(0.5)
"""


class OnEachRuntime:
    @classmethod
    def setUpClass(cls):
        context = secure_sandbox_for_agent(runtime=cls.runtime, timeout=900)
        cls.sbx = context.__enter__()
        cls.addClassCleanup(context.__exit__)

    def sleepers(self):
        commands = self.sbx.run(["sh", "-c", "cat /proc/[0-9]*/cmdline"]).stdout
        return set(re.findall("sleep\0(9..)", commands))

    def test_a_cell_gives_its_output_and_its_last_value(self):
        run = self.sbx.run_code
        first = run("import os, sys\nx = 6\nprint('é'); os.system('echo low >&2')\nx * 7")
        self.assertEqual((first.stdout, first.stderr, first.text), ("é\n", "low\n", "42"))
        self.assertEqual(run("_ + x").text, "48")
        self.assertEqual([run(it).text for it in ("x;  # quiet", "None", "")], [None] * 3)
        self.assertEqual(run("x # loud;").text, "6")
        self.assertEqual(run("[2**70 + 1, 0.1 + 0.2]").results[0].json, [2**70 + 1, 0.1 + 0.2])
        self.assertEqual(run("!echo a \\\n  b").stdout, "a b\n")
        self.assertEqual(run("\ufeffif x:\r\n  y = 'a'\r\ny").text, "'a'")
        self.assertEqual(run("import asyncio\nawait asyncio.sleep(0, x)").text, "6")
        self.assertEqual(run(r"os.write(1, b'a\xff')").stdout, "a\ufffd")
        magic = run("s = '''\n!kept'''\nif x:\n  !echo hi\n%matplotlib inline\ns")
        self.assertEqual((magic.stdout, magic.text), ("hi\n", r"'\n!kept'"))

    def test_an_error_has_its_traceback_and_costs_no_variables(self):
        self.sbx.run_code("kept = 1\ndef fail():\n    raise ValueError('no \\udc80')")
        error = self.sbx.run_code("fail()").error
        self.assertEqual((error.name, error.value), ("ValueError", "no ?"))
        self.assertRegex(error.traceback, r"(?s)line 1, in <module>.*line 3, in fail\n +raise")
        self.assertNotIn("portcullis_guest", error.traceback)
        names = [self.sbx.run_code(it).error.name for it in ("1 +", "exit()", "input()")]
        self.assertEqual(names, ["SyntaxError", "SystemExit", "EOFError"])
        self.assertEqual(self.sbx.run_code("kept").text, "1")

    def test_values_come_in_their_rich_formats(self):
        seen = []
        results = self.sbx.run_code(RICH, on_result=seen.append).results
        rich, of_class, main = results
        self.assertEqual((rich.html, rich.png[:4], rich.svg), ("<b>bold</b>", b"\x89PNG", None))
        self.assertIsNone(of_class.html)
        self.assertEqual((main.json, main.is_main_result), ({"a": [1, None]}, True))
        self.assertEqual(tuple(seen), results)

    def test_output_streams_while_the_code_runs(self):
        code = "import os\nprint('ready', end='')\nwhile not os.path.exists('go'): pass"
        done = self.sbx.run_code(code, on_stdout=lambda _: self.sbx.put_file("go", ""))
        self.assertEqual((done.stdout, done.error), ("ready", None))

    def test_a_timeout_interrupts_and_keeps_the_variables(self):
        self.sbx.run_code("import asyncio, os, time; kept = 2")
        for code in (
            "while True: pass",
            "time.sleep(99)",
            "await asyncio.sleep(99)",
            "os.system('sleep 99')",
        ):
            with self.subTest(code):
                late = self.sbx.run_code(code, timeout=0.3)
                self.assertEqual((late.timed_out, late.state_lost), (True, False))
                self.assertEqual(late.error.name, "TimeoutError")
        with self.assertRaises(ZeroDivisionError):
            self.sbx.run_code("print(1)\nwhile True: pass", timeout=None, on_stdout=lambda _: 1 / 0)
        self.assertEqual(self.sbx.run_code("kept").text, "2")

    def test_an_interpreter_that_is_lost_is_replaced_and_says_so(self):
        self.sbx.put_file("file", "kept")
        for code, timeout, name in [
            ("import os; os._exit(3)", 30, "InterpreterDied"),
            (GARBAGE, 30, "InterpreterDied"),
            ("import signal; signal.signal(2, signal.SIG_IGN)\nwhile 1: pass", 1, "TimeoutError"),
        ]:
            with self.subTest(code):
                self.sbx.run_code("lost = 1")
                died = self.sbx.run_code(code, timeout=timeout)
                self.assertEqual((died.state_lost, died.error.name), (True, name))
                after = self.sbx.run_code("'lost' in globals(), open('file').read()")
                self.assertEqual((after.text, after.state_lost), ("(False, 'kept')", False))
        pid, keeper = self.sbx.run_code("import os; [os.getpid(), os.getppid()]").results[0].json
        self.sbx.run(["sh", "-c", f"kill -9 {pid}; while kill -0 {keeper}; do sleep 0.1; done"])
        late = self.sbx.run_code("while True: pass", timeout=5)
        self.assertEqual((late.state_lost, "was interrupted" in late.error.value), (True, True))

    def test_floods_are_cut_short(self):
        code = "print('x' * 20_000_000)\nfor it in range(999): display(it)\n'end'"
        flood = self.sbx.run_code(code, timeout=99)
        self.assertEqual((len(flood.stdout), len(flood.results)), (8 << 20, 201))
        self.assertEqual((flood.truncated, flood.text), (True, "'end'"))
        self.assertEqual(len(self.sbx.run_code("'x' * 30_000_000").text), 1 << 20)

    def test_a_command_takes_its_own_daemons_with_it_and_no_others(self):
        self.sbx.run_code("import os; os.system('setsid sleep 901 &')")
        background = self.sbx.start(["sh", "-c", "(setsid sleep 902 &); sleep 903"])
        self.sbx.run(["sh", "-c", "(setsid sleep 904 &)"])
        while not self.sleepers() >= {"901", "902", "903"}:
            pass
        self.assertNotIn("904", self.sleepers())
        self.assertRaises(TimeoutError, background.wait, 0)
        self.assertEqual((background.poll(), background.kill().exit_status), (None, 137))
        self.assertEqual(self.sleepers(), {"901"})

    def test_a_process_storm_ends_with_its_command(self):
        with secure_sandbox_for_agent(runtime=self.runtime, pids=20, memory="1GiB") as sbx:
            sbx.run_code("kept = 3")
            self.assertTrue(sbx.run_python(STORM, timeout=3).timed_out)
            self.assertEqual(sbx.run_code("kept").text, "3")
            self.assertEqual(sbx.run(["sh", "-c", "sleep 0 | sleep 0 | cat"]).exit_status, 0)

    def test_a_server_in_the_background_can_be_published(self):
        self.sbx.put_file("site/a b.txt", "page")
        self.sbx.run(["ln", "-s", "/etc", "site/link"])
        listing = [(it.name, it.kind) for it in self.sbx.list_files("site")]
        self.assertEqual(listing, [("a b.txt", "file"), ("link", "symlink")])
        self.assertRaises(FileNotFoundError, self.sbx.list_files, "none")
        self.assertRaises(FileNotFoundError, self.sbx.start, ["none"])
        is_up = threading.Event()
        server = self.sbx.start(["python", "-m", "http.server"], on_stdout=lambda _: is_up.set())
        self.assertTrue(is_up.wait(60))
        address = self.sbx.publish(8000)
        self.assertEqual(self.sbx.publish(8000), address)
        with urllib.request.urlopen(f"http://{address}/site/a%20b.txt") as page:
            self.assertEqual(page.read(), b"page")
        self.assertIn("Serving HTTP", server.kill().stdout)

    def test_a_native_wheel_installs_for_every_kind_of_call(self):
        wheel = next(Path(os.environ["WHEELS"]).glob("own/kiwisolver-*"))
        self.sbx.put_file(wheel.name, wheel.read_bytes())
        self.assertEqual(self.sbx.run_code("import kiwisolver").error.name, "ModuleNotFoundError")
        self.sbx.pip_install(wheel.name)
        native = self.sbx.run_code("import kiwisolver; kiwisolver.Variable('v').name()")
        self.assertEqual(native.text, "'v'")
        # The host's own packages are there too.
        self.assertEqual(self.sbx.run_python("import kiwisolver, jwt").exit_status, 0)
        self.assertEqual(self.sbx.run(["sh", "-c", "cp /bin/true . && ./true"]).exit_status, 126)


class Gvisor(OnEachRuntime, unittest.TestCase):
    runtime = "gvisor"


class Bwrap(OnEachRuntime, unittest.TestCase):
    runtime = "bwrap"


class Sessions(unittest.TestCase):
    def test_it_can_be_widened_and_quarantined(self):
        with secure_sandbox_for_agent(None, ["other.test"], runtime="bwrap") as sbx:
            self.assertRegex(sbx.session_id, "^run_")
            for _ in range(5):
                self.assertEqual(
                    sbx.run_code(FETCH).refused, (Refusal(HOST, "host_not_allowed", 1),)
                )
            sbx.allow(HOST)
            self.assertEqual(sbx.run_code(FETCH).text, "200")
            self.assertRaisesRegex(SandboxError, "host", sbx.allow, "not a host")
            self.assertRaisesRegex(SandboxError, "sandbox's own", sbx.allow, "localhost:5432")
            self.assertEqual(sbx.run(["portcullis", "token", "none"]).refused[0].what, "none")
            spend = sbx.spend()
            self.assertGreater(spend.bytes_received, 0)
            sbx.quarantine("a test")
            self.assertEqual(sbx.run_code(FETCH).refused[0].reason, "quarantined")
        self.assertEqual(sbx.spend(), spend)
        self.assertIn(f"reached {HOST}", sbx.messages)

    def test_large_inputs_take_little_more_than_their_own_room(self):
        with secure_sandbox_for_agent(runtime="bwrap", memory="256MiB") as sbx:
            sbx.run_code("kept = b'1' * (80 << 20)")
            content = os.urandom(60 << 20)
            sbx.put_file("large", content)
            self.assertEqual(sbx.run(["cmp", "large", "-"], stdin=content).exit_status, 0)
            self.assertEqual(sbx.run_code("len(kept) >> 20").text, "80")

    def test_a_command_in_the_background_streams_on_past_what_is_kept(self):
        script = (
            "for it in $(seq 10); do yes | head -c 1000000; until rm go; do sleep 0.05; done; done"
        )
        with secure_sandbox_for_agent(runtime="bwrap") as sbx:
            seen = 0

            def count(text):
                nonlocal seen
                seen += len(text)
                if seen % 1_000_000 == 0:
                    sbx.put_file("go", "")

            done = sbx.start(["sh", "-c", script], on_stdout=count).wait(200)
            self.assertEqual((seen, done.truncated), (10_000_000, True))
            self.assertLessEqual(len(done.stdout), 8 << 20)

    def test_a_refused_index_names_the_option_that_allows_it(self):
        with (
            secure_sandbox_for_agent(None, ["other.test"], runtime="bwrap") as sbx,
            self.assertRaisesRegex(SandboxError, "refused index.test:443.*registries"),
        ):
            sbx.pip_install("--index-url=https://index.test/", "none")

    def test_an_empty_allowlist_beside_another_option_is_not_the_default_policy(self):
        token = ["portcullis", "token", "billing", "--scope=invoices:read"]
        with secure_sandbox_for_agent(ask=True, runtime="bwrap") as sbx:
            self.assertEqual(sbx.run(token).exit_status, 0)
        with secure_sandbox_for_agent(None, [], ask=True, runtime="bwrap") as sbx:
            self.assertEqual(sbx.run(token).exit_status, 1)

    def test_its_time_can_be_set_and_its_end_names_the_limit(self):
        with secure_sandbox_for_agent(runtime="bwrap") as sbx:
            sbx.extend(1)
            with self.assertRaisesRegex(SandboxError, "time limit"):
                sbx.run_code("import time; time.sleep(99)")

    def test_each_flag_of_run_is_an_argument(self):
        usage = subprocess.check_output(["portcullis", "run", "--help"], text=True)
        flags = set(re.findall(r"(?m)^  (?:-., |    )--([a-z-]+)", usage)) - {"help"}
        renamed = {"id": "session_id", "allow": "allowed_domains", "cpus": "cpu"}
        arguments = set(inspect.signature(secure_sandbox_for_agent).parameters)
        self.assertGreater(len(flags), 30)
        for flag in flags:
            name = renamed.get(flag, flag.replace("-", "_"))
            self.assertTrue({name, name + "s"} & arguments, flag)

    def test_its_arguments_reach_the_run(self):
        with tempfile.TemporaryDirectory() as work:
            Path(work, "private").write_text("hidden")
            options = {"hide": [Path(work, "private")], "env": {"A": "b c"}, "publish": ["0:80"]}
            with secure_sandbox_for_agent(runtime="bwrap", work=work, **options) as sbx:
                sbx.run(["sh", "-c", "(cat private; echo $A) > out"])
                self.assertIn(f"port 80 inside is {sbx.publish(80)} here", sbx.messages)
            self.assertEqual(Path(work, "out").read_text(), "b c\n")
        with self.assertRaisesRegex(SandboxError, "--memory"), secure_sandbox_for_agent(memory="x"):
            pass

    def test_a_child_of_a_fork_neither_ends_it_nor_keeps_it(self):
        with secure_sandbox_for_agent(runtime="bwrap") as sbx:
            if not (closing := os.fork()):
                sbx.close()
                os._exit(0)
            os.waitpid(closing, 0)
            self.assertEqual(sbx.run_code("1").text, "1")
            if not (lingering := os.fork()):
                time.sleep(500)
                os._exit(0)
        os.kill(lingering, 9)
        self.assertEqual(os.waitpid(lingering, 0)[1], 9)

    def test_async_calls_stream_and_can_be_cancelled(self):
        async def main():
            async with secure_sandbox_for_agent(runtime="bwrap") as sbx:
                lines = asyncio.Queue()
                endless = sbx.run_code(
                    "x = 42; print()\nwhile 1: 0", timeout=None, on_stdout=lines.put
                )
                running = asyncio.create_task(endless)
                await lines.get()
                queued = asyncio.create_task(sbx.run_code("x = 0"))
                process = await sbx.start(
                    ["sh", "-c", "echo up; sleep 99"], on_stdout=lines.put_nowait
                )
                self.assertEqual(await lines.get(), "up\n")
                for task in (queued, running):
                    task.cancel()
                    await asyncio.wait([task])
                stuck = sbx.run_code("print()", on_stdout=lambda _: asyncio.Event().wait())
                with self.assertRaises(asyncio.TimeoutError):
                    await asyncio.wait_for(stuck, 1)
                self.assertEqual((await sbx.run_code("x")).text, "42")
                with self.assertRaises(TimeoutError):
                    await process.wait(0.01)
                self.assertEqual((await process.kill()).stdout, "up\n")

        asyncio.run(main())


class HostileServer(unittest.TestCase):
    """The sandbox's side is replaced, as by code that has taken it over."""

    def evaluate(self, answer):
        script = f"""#!/usr/bin/python3
import json, sys
def say(report, call=2): print(json.dumps([call, report]), flush=True)
input(); say("done", 1); input()
{answer}
sys.stdin.read()"""
        with tempfile.TemporaryDirectory() as folder:
            python = Path(folder, "python")
            python.write_text(script)
            python.chmod(0o755)
            with secure_sandbox_for_agent(runtime="bwrap", python=python) as self.sbx:
                return self.sbx.run_code("1")

    def test_nonsense_ends_the_sandbox(self):
        for answer in (
            "print('not json')",
            "print('[' * 999_999)",
            "while True: print('x' * 99_999, end='')",
            "say({'stdout': 1})",
            "say({'stdout': 'x'}, call=99)",
            "say('done')",
            "say('started'); say('started')",
        ):
            with self.subTest(answer), self.assertRaisesRegex(SandboxError, "nonsense"):
                self.evaluate(answer)

    def test_it_can_forge_no_refusal_and_send_no_escape(self):
        forged = {"truncated": False, "state_lost": False, "refused": [1], "timed_out": True}
        done = self.evaluate(
            rf"print('\x1b[2J' * 999_999, file=sys.stderr); say({{'evaluated': {forged}}})"
        )
        self.assertEqual((done.refused, done.timed_out), ((), False))
        self.assertNotIn("\x1b", self.sbx.messages)
        self.assertLessEqual(len(self.sbx.messages), 64 << 10)
        with self.assertRaisesRegex(SandboxError, r"^\?\[2J"):
            self.evaluate(r"say({'failed': {'message': '\x1b[2J', 'is_missing': False}})")
