"""Started by tests/e2e/sdk.rs, which gives it a running gate and the installed wheel."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import wasmtime
from portcullis import Refusal, SandboxError, WeakerSandboxWarning, secure_sandbox_for_agent

URL = os.environ["ALLOWED_URL"]
FETCH = "import urllib.request; print(urllib.request.urlopen({!r}).status)"
ECHO = """(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_prestat_get" (func $folder (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\\10\\00\\00\\00\\40\\00\\00\\00")
  (func (export "_start")
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))
    (call $exit (call $folder (i32.const 3) (i32.const 8)))))"""
NO_SUCH_DESCRIPTOR = 8


def session(name):
    shown = subprocess.run(
        ["portcullis", "session", "show", name, "--json"], capture_output=True, check=False
    )
    found = json.loads(shown.stdout) if shown.returncode == 0 else {}
    # Once the session has ended, this is the run's record.
    return found if found.get("state") == "active" else None


class Sandboxes(unittest.TestCase):
    def test_code_runs_behind_the_gate_in_one_session(self):
        host = URL.split("/")[2]
        with secure_sandbox_for_agent("sess_42", [host], labels={"tenant": "acme"}) as sbx:
            self.assertEqual(sbx.runtime, "gvisor")
            self.assertEqual(session("sess_42")["labels"], {"tenant": "acme"})
            refused = sbx.run_python(FETCH.format("http://attacker.example/"))
            self.assertEqual(
                refused.refused, (Refusal("attacker.example:80", "host_not_allowed", 1),)
            )
            self.assertEqual(refused.exit_status, 1)
            self.assertIn('File "<code>", line 1', refused.stderr)
            allowed = sbx.run_python(FETCH.format(URL))
            self.assertEqual(
                (allowed.stdout, allowed.exit_status, allowed.refused), ("200\n", 0, ())
            )
        self.assertIsNone(session("sess_42"))
        with self.assertRaisesRegex(SandboxError, "sess_42"), secure_sandbox_for_agent("sess_42"):
            pass

    def test_files_last_between_calls_and_runaways_do_not(self):
        for runtime in ("gvisor", "bwrap"):
            with self.subTest(runtime), secure_sandbox_for_agent(runtime=runtime) as sbx:
                sbx.put_file("in/data", b"\0\xff" * 1_000_000)
                sbx.run_python("open('out', 'wb').write(open('in/data', 'rb').read()[:3])")
                late = sbx.run_python("print('begun')\nwhile True: pass", timeout=5)
                self.assertEqual(
                    (late.stdout, late.timed_out, late.exit_status), ("begun\n", True, 124)
                )
                self.assertEqual(sbx.run(["sh", "-c", "sleep 99 & cat"], stdin="é").stdout, "é")
                loud = sbx.run_python("print('x' * 20_000_000)")
                self.assertEqual((len(loud.stdout), loud.truncated), (8 << 20, True))
                self.assertEqual(sbx.get_file("out"), b"\0\xff\0")
                self.assertRaises(FileNotFoundError, sbx.get_file, "/etc/shadow")
            self.assertRaises(SandboxError, sbx.run_python, "")

    def test_a_bad_argument_costs_no_files(self):
        with secure_sandbox_for_agent(None, [], runtime="bwrap") as sbx:
            sbx.put_file(Path("kept"), "still here")
            self.assertRaisesRegex(SandboxError, "null byte", sbx.get_file, "a\0")
            self.assertRaisesRegex(SandboxError, "null byte", sbx.run, ["echo", "a\0"])
            self.assertRaises(SandboxError, sbx.run, ["echo", 1])
            self.assertRaises(TypeError, sbx.get_file, object())
            self.assertEqual(sbx.get_file("kept"), b"still here")

    def test_an_empty_allowlist_is_not_the_default_policy(self):
        with secure_sandbox_for_agent(None, []) as sbx:
            self.assertEqual(sbx.run(["portcullis", "token", "billing"]).exit_status, 2)

    def test_a_memory_hog_is_a_result(self):
        for runtime in ("gvisor", "bwrap"):
            with (
                self.subTest(runtime),
                secure_sandbox_for_agent(runtime=runtime, memory=200 << 20) as sbx,
            ):
                hog = sbx.run_python("held = [b'x' * 2**24 for _ in range(64)]; print('got it')")
                self.assertEqual(hog.stdout, "")
                # gVisor may lose only the process's own memory, and then reports a plain failure.
                self.assertIn(hog.exit_status, (1, 137) if runtime == "gvisor" else (137,))

    def test_it_warns_when_it_falls_back(self):
        path = os.environ["PATH"].split(":")
        path = ":".join(it for it in path if not os.path.exists(f"{it}/runsc"))
        with mock.patch.dict(os.environ, PATH=path):
            warns = self.assertWarnsRegex(WeakerSandboxWarning, "no runsc")
            with warns, secure_sandbox_for_agent() as sbx:
                self.assertEqual((sbx.runtime, sbx.run(["id", "-u"]).stdout), ("bwrap", "1001\n"))

    def test_python_may_be_started_through_a_folder_that_the_sandbox_lacks(self):
        here = Path.cwd()
        detour = here / os.path.relpath(sys.executable, here)
        with mock.patch.object(sys, "executable", str(detour)), secure_sandbox_for_agent() as sbx:
            self.assertEqual(sbx.run_python("print(1)").stdout, "1\n")

    def test_a_step_up_from_a_link_leads_where_the_kernel_says(self):
        python = Path(sys.executable)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "link").symlink_to(python.parent)
            detour = f"{folder}/link/../{python.parent.name}/{python.name}"
            with mock.patch.object(sys, "executable", detour), secure_sandbox_for_agent() as sbx:
                self.assertEqual(sbx.run_python("print(1)").stdout, "1\n")

    def test_it_ends_with_a_program_that_is_killed(self):
        program = "import portcullis\nwith portcullis.secure_sandbox_for_agent('killed') as it:"
        program += "print(flush=True); it.run(['sleep', '200'], timeout=200)"
        with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as owner:
            owner.stdout.readline()
            self.assertIsNotNone(session("killed"))
            owner.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 40
        while session("killed"):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.1)

    def test_async_calls_overlap_and_cancelling_stops_the_command(self):
        async def main():
            async with (
                secure_sandbox_for_agent("slow") as slow,
                secure_sandbox_for_agent() as quick,
            ):
                waiting = asyncio.create_task(slow.run(["sleep", "200"], timeout=200))
                await quick.put_file("a.py", "value = 6 * 7")
                self.assertEqual(
                    (await quick.run_python("import a; print(a.value)")).stdout, "42\n"
                )
                waiting.cancel()
                await asyncio.wait([waiting])
                self.assertEqual((await slow.run(["true"])).exit_status, 0)
            self.assertIsNone(session("slow"))

        asyncio.run(main())


class SecondWall(unittest.TestCase):
    def test_a_wasi_module_has_its_streams_and_no_folder(self):
        with secure_sandbox_for_agent() as sbx:
            echo = sbx.run_wasm(bytes(wasmtime.wat2wasm(ECHO)), stdin="hello")
            self.assertEqual((echo.stdout, echo.exit_status), ("hello", NO_SUCH_DESCRIPTOR), echo)
            endless = wasmtime.wat2wasm('(module (func (export "_start") (loop (br 0))))')
            self.assertTrue(sbx.run_wasm(bytes(endless), timeout=3).timed_out)
            self.assertEqual(sbx.run_wasm(b"\0asm, but not really").exit_status, 1)

    def test_pyodide_runs_python_without_the_sandboxs_files(self):
        code = "import js, os, sys\nprint(sys.platform, os.path.exists('/home/agent/work/a'), hasattr(js, 'process'), end='')\nsys.exit(3)"
        with secure_sandbox_for_agent(pyodide=os.environ["PYODIDE"]) as sbx:
            sbx.put_file("a", "")
            result = sbx.run_pyodide(code, timeout=200)
            self.assertEqual(
                (result.stdout, result.exit_status), ("emscripten False False", 3), result
            )
