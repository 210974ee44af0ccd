import re
from dataclasses import replace

import numpy as np
import psutil
import pytest
from support.cuda_on_host import counting

from wfverify import Discrete, WrightFisher, get_threads
from wfverify.bench import masked, samplers
from wfverify.bench.baselines import CuPyDirichlet, Floor, OneThread, TorchDirichlet, Write
from wfverify.bench.case import CORES, TimedCase
from wfverify.bench.cases import all_cases, select
from wfverify.bench.losses import DiffusionStep, Loss
from wfverify.bench.paths import Bridge, ReverseStep, Selection, Trajectory
from wfverify.bench.programs import BusyTraining, ColdRunCommand, FirstCall, FirstStep, Program, RunCommand
from wfverify.bench.samplers import Sampling
from wfverify.bench.stage import Skip, TimingStage, using_threads
from wfverify.bench.values import DensityValue, Evidence, LineageLaw, ZipfEvidence
from wfverify.bench.work import Batch, Work
from wfverify.processes.observation import Observation


@pytest.fixture
def stage(tmp_path):
    return TimingStage("cpu", tmp_path)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_names_stay_apart_and_targets_have_their_baselines(device):
    cases = all_cases(device)
    assert len({re.sub(r"\W", "_", case.name) for case in cases}) == len(cases)
    for case in cases:
        assert case.baselines
        assert {target.baseline for target in case.targets} <= {None, *case.baselines}


def test_selection():
    def names(*patterns, full=False):
        return [case.name for case in select(all_cases("cpu"), patterns, full)]

    assert "exact/C4/float64/row" in names("exact/C4")
    assert set(names("exact")) < set(names("exact", full=True))
    assert names("large/C4/*32", "size/exact/1") == ["size/exact/1", "large/C4/float32"]
    assert not any(name.startswith("large") for name in names())
    with pytest.raises(ValueError, match=r"matches no case.*checking/law"):
        names("cheking/law")


@pytest.mark.parametrize(("tau", "shape"), [("row", (128, 1)), ("element", (128, 500))])
def test_each_call_gets_other_times(stage, tau, shape):
    times = Batch(tau=tau).times(stage)
    first, second = next(times), next(times)
    assert first.shape == shape
    assert not np.intersect1d(first, second).size
    assert np.quantile(np.log10(first), [0, 0.5, 1]) == pytest.approx([-3, -1, 1], abs=0.6)


@pytest.mark.parametrize("baseline", [Floor, TorchDirichlet])
def test_baselines_draw_a_dirichlet_with_20_on_one_letter(stage, baseline):
    draws = np.asarray(baseline(Batch(31, (20_000,))).prepare(stage)())
    assert draws.shape == (20_000, 31)
    assert draws.sum(axis=1) == pytest.approx(1)
    assert draws.max(axis=1).mean() == pytest.approx((20 + 4 / 31) / 24, abs=0.005)


def plant(monkeypatch, name, change):
    right = getattr(WrightFisher, name)
    monkeypatch.setattr(WrightFisher, name, lambda wf, x, tau, **options: change(right, wf, x, tau, options))


def late(right, wf, x, tau, options):
    return right(wf, x, 1.05 * tau, **options)


def griffiths(right, wf, x, tau, options):
    return right(wf, x, tau, **options | {"method": "griffiths"})


def first_time_for_all(right, wf, x, tau, options):
    return right(wf, x, tau.flat[0], **options)


def fewer_steps(right, wf, x, tau, options):
    return right(wf, x, tau, **options | {"steps": options["steps"] // 10})


def last_row_unwritten(right, wf, x, tau, options):
    draws = right(wf, x, tau, **options)
    draws[-1] = 0
    return draws


@pytest.mark.parametrize(
    ("work", "call", "fault"),
    [
        (Sampling(Batch(tau=0.1)), "noise", griffiths),
        (Sampling(Batch()), "noise", first_time_for_all),
        (Sampling(Batch(31, tau="element")), "noise", last_row_unwritten),
        (Sampling(Batch(start="interior")), "sample", late),
        (Sampling(Batch(tau=0.1), "griffiths"), "noise", late),
        (Sampling(Batch(shape=(32, 500), tau=0.1), "sde", 50), "noise", fewer_steps),
        (Evidence(Batch(tau=0.1)), "log_evidence", late),
        (Evidence(Batch(tau=0.1), "evidence_and_lineages"), "evidence_and_lineages", late),
        (LineageLaw(Batch(shape=(100,), tau=0.01)), "lineage_logpmf", late),
    ],
)
def test_a_wrong_call_cannot_win(stage, monkeypatch, work, call, fault):
    assert TimedCase("", work).check(stage).passed
    plant(monkeypatch, call, fault)
    assert not TimedCase("", work).check(stage).passed


@pytest.mark.parametrize("kind", [Evidence, ZipfEvidence, DensityValue, LineageLaw])
def test_a_truth_takes_its_parameters_from_the_case_and_not_from_the_process(stage, monkeypatch, kind):
    case = TimedCase("", kind(Batch(shape=(20,), tau=0.1)))
    assert case.check(stage).passed
    monkeypatch.setattr("wfverify.checks.case._wright_fisher", lambda psi, pi: WrightFisher(1.05 * psi, pi))
    assert not case.check(stage).passed


@pytest.mark.parametrize("start", ["letters", "interior"])
@pytest.mark.parametrize("quantity", ["logpdf", "score"])
def test_a_wrong_density_cannot_win(stage, monkeypatch, quantity, start):
    case, right = (
        TimedCase("", DensityValue(Batch(shape=(4, 5), start=start), quantity)),
        getattr(WrightFisher, quantity),
    )
    assert case.check(stage).passed
    monkeypatch.setattr(WrightFisher, quantity, lambda wf, x, x0, tau: right(wf, x, x0, tau.flat[0]))
    assert not case.check(stage).passed


@pytest.mark.parametrize(
    ("kind", "method", "fault"),
    [
        (Loss, "loss_rate", lambda loss: 1.001 * loss),
        (DiffusionStep, "loss_rate", lambda loss: 1.001 * loss),
        (DiffusionStep, "loss_rate", lambda loss: (loss + loss.detach()) / 2),
        (DiffusionStep, "features", lambda features: features.flip(-1)),
    ],
)
def test_a_wrong_loss_or_gradient_cannot_win(stage, monkeypatch, kind, method, fault):
    case = TimedCase("", kind(Batch(shape=(4, 50), dtype="float32"), "masking"))
    assert case.check(stage).passed
    observation = type(case.work.built.observe(0, 1.0))
    right = getattr(observation, method)
    monkeypatch.setattr(observation, method, lambda *arguments: fault(right(*arguments)))
    assert not case.check(stage).passed


def test_a_step_with_too_little_noise_cannot_win(stage, monkeypatch):
    case, right = TimedCase("", DiffusionStep(Batch(dtype="float32"), "discrete")), Discrete.noise
    assert case.check(stage).passed
    monkeypatch.setattr(
        Discrete, "noise", lambda process, tokens, tau, **more: right(process, tokens, 0.8 * tau, **more)
    )
    assert "true law" in case.check(stage).summary


@pytest.mark.parametrize(
    ("work", "call", "fault"),
    [
        (ReverseStep(Batch()), "reverse_step", lambda right, wf, logits, state, *_, **__: state),
        (Bridge(Batch(start="interior")), "bridge", lambda right, wf, x0, x1, before, *_, **__: wf.sample(x0, before)),
        (
            Trajectory(Batch(tau=1.0, start="interior")),
            "path",
            lambda right, wf, x0, taus, **_: right(wf, x0, 0.9 * taus),
        ),
        (Selection(Batch(2, (4000,), 0.1, "interior"), 10), "sample", lambda right, *usual, **_: right(*usual)),
    ],
)
def test_a_wrong_path_cannot_win(stage, monkeypatch, work, call, fault):
    assert TimedCase("", work).check(stage).passed
    right = getattr(WrightFisher, call)
    monkeypatch.setattr(WrightFisher, call, lambda *arguments, **named: fault(right, *arguments, **named))
    assert not TimedCase("", work).check(stage).passed


@pytest.mark.parametrize("kind", [masked.Scoring, masked.Filling, masked.Unmasking])
def test_a_masked_model_read_at_the_wrong_temperature_cannot_win(stage, monkeypatch, kind):
    case, right = TimedCase("", kind(Batch(200, (4, 16), dtype="float32"))), Observation._read_logits
    assert case.check(stage).passed
    monkeypatch.setattr(Observation, "_read_logits", lambda *arguments: 0.5 * right(*arguments))
    assert not case.check(stage).passed


def test_the_step_in_pytorch_is_a_true_step(stage, monkeypatch):
    monkeypatch.setattr(masked.Unmasking, "prepare", masked.GatherAndDraw.prepare)
    assert TimedCase("", masked.Unmasking(Batch(200, (4, 16), dtype="float32"))).check(stage).passed


def test_every_value_that_is_timed_is_checked():
    unchecked = {case.name.partition("/")[0] for case in all_cases("cpu") if type(case.work).check is Work.check}
    assert unchecked == {"baseline", "checking", "command", "first-call", "mpmath", "training"}


def test_an_approximation_passes_but_shows_its_error(stage):
    exact, rough = (TimedCase("", Sampling(Batch(tau=0.1), method)).check(stage) for method in ("exact", "griffiths"))
    assert exact.error < exact.sampling_error
    assert rough.passed
    assert rough.error == pytest.approx(5.43e-3, abs=rough.sampling_error)


def test_what_the_machine_cannot_hold_is_skipped(stage):
    with pytest.raises(Skip, match="GB of memory"):
        TimedCase("", Sampling(Batch(1000, (10**10,)))).prepare(stage)
    with pytest.raises(Skip, match="cores"):
        TimedCase("", Sampling(Batch()), threads=CORES + 1).prepare(stage)


def test_a_containers_limit_counts(stage, tmp_path, monkeypatch):
    monkeypatch.setattr("wfverify.bench.stage.CONTAINER_MEMORY", limit := tmp_path / "memory.max")
    limit.write_text("max\n")
    assert stage.free_bytes() > 10**6
    limit.write_text("1000000\n")
    assert stage.free_bytes() == 10**6


def test_peak_memory_sees_temporaries(stage):
    assert stage.peak_bytes(lambda: np.ones(10**6).sum()) == pytest.approx(8e6, rel=0.01)


def test_threads_are_set_and_restored(stage):
    class CountThreads(Work):
        def prepare(self, stage):
            return get_threads

    before = get_threads()
    with using_threads(3):
        assert OneThread(Batch(), CountThreads(Batch())).prepare(stage)() == 1
        assert get_threads() == 3
    assert get_threads() == before


def small(work):
    shape = {0: (), 1: (200,), 2: (3, 60)}[len(work.batch.shape)]
    return replace(work, batch=replace(work.batch, shape=shape))


# One case of each kind: the others differ in size, or in a kernel that the back end's own tests run.
@pytest.mark.parametrize(
    "name",
    [
        "exact/C4/float64/element",
        "interior/C4/row",
        "size/exact/1",
        "size/evidence/1",
        "logpdf/C4/letters",
        "loss/wright-fisher/C4",
        "checking/law",
    ],
)
def test_gpu_cases_run_on_the_card(card, tmp_path, monkeypatch, name):
    monkeypatch.setattr(samplers, "CHECKED_NUMBERS", 2000)
    (case,) = [case for case in all_cases("gpu") if case.name == name]
    case, stage = replace(case, work=small(case.work)), TimingStage("gpu", tmp_path)
    result = case.prepare(stage)()
    for array in result if isinstance(result, tuple) else [result] * (result is not None):
        assert isinstance(array, card.xp.ndarray)
    accuracy = case.check(stage)
    assert accuracy is None or accuracy.passed


def test_gpu_baselines_run_on_the_card(real_gpu, tmp_path):
    card = real_gpu
    for baseline in (CuPyDirichlet, Write):
        result = baseline(Batch(shape=(100,), dtype="float32")).prepare(TimingStage("gpu", tmp_path))()
        assert isinstance(result, card.xp.ndarray)
        assert (result.shape, result.dtype) == ((100, 4), np.float32)


def test_each_gpu_call_waits_for_the_card(hosted_gpu, tmp_path):
    call = TimedCase("", Write(Batch())).prepare(TimingStage("gpu", tmp_path))
    with counting() as counts:
        call()
    assert counts.waits == 1


def test_the_first_call_script_draws_on_the_card(hosted_gpu, tmp_path, monkeypatch):
    namespace = {}
    monkeypatch.setattr(FirstCall, "_run", lambda work, script: exec(script, namespace))
    FirstCall(Batch(shape=(1,), tau=0.1), evidence=True).prepare(TimingStage("gpu", tmp_path))()
    assert isinstance(namespace["x"], hosted_gpu.xp.ndarray)


def test_cold_programs_get_empty_caches_and_their_scripts_run(stage, monkeypatch):
    runs = []
    monkeypatch.setattr(Program, "_run", lambda work, *words, **environment: runs.append((words, environment)))
    for work in (
        FirstStep(Batch(shape=(2, 3)), then_generate=True),
        ColdRunCommand(Batch(), ()),
        RunCommand(Batch(), ()),
    ):
        work.prepare(stage)()
    ((script,), step), (_, cold), (_, warm) = runs
    assert step["NUMBA_CACHE_DIR"] != cold["NUMBA_CACHE_DIR"]
    assert not warm
    exec(script, namespace := {})
    assert namespace["tau"].shape == (2, 1)


def test_busy_processes_last_as_long_as_the_training(stage, monkeypatch):
    before, during = set(psutil.Process().children()), []
    monkeypatch.setattr(Program, "_run", lambda *_: during.extend(set(psutil.Process().children()) - before))
    with using_threads(2):
        BusyTraining(Batch(), 1).prepare(stage)()
    assert [child.is_running() for child in during] == [False, False]


def test_a_program_that_fails_is_not_timed(stage):
    with pytest.raises(RuntimeError, match=r"exit status 2.*no-such-suite"):
        RunCommand(Batch(), ("no-such-suite",)).prepare(stage)()
