"""The codec, and state evolution's account of it."""

import numpy as np
import pytest

from mpiamp.api import solve_block
from mpiamp.parallel import codec
from mpiamp.parallel.thread_world import on_threads
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe
from mpiamp.theory.state_evolution import noise_variance, predict_mse


@pytest.mark.parametrize("bits", [2, 3, 4, 7, 8, 11, 16])
def test_the_error_is_the_predicted_one_at_any_scale(bits):
    changes = np.random.default_rng(bits).standard_normal((3, 200_001)) * [[1e-90], [1], [1e90]]
    packets, received = codec.Sender(0 * changes, bits).packets(changes), 0 * changes
    assert packets.shape == (3, 8 + -(-200_001 * bits // 8))
    codec.add_decoded(packets, bits, received)
    error = np.mean(((received - changes) / changes.std(axis=1, keepdims=True)) ** 2)
    assert error == pytest.approx(codec.quantiser(bits)[1], rel=0.3 if bits > 8 else 0.05)


@pytest.mark.parametrize("bits", range(2, 17))
@pytest.mark.parametrize("length", [1, 7, 64, 333])
def test_each_entry_arrives_as_the_nearest_level(length, bits):
    changes = np.random.default_rng([length, bits]).standard_t(2, (4, length))
    step = codec.quantiser(bits)[0] * np.sqrt(np.mean(changes**2, axis=1, keepdims=True))
    expected = (np.clip(np.floor(changes / step), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) + 0.5) * step
    packets, each, total = codec.Sender(0 * changes, bits).packets(changes), 0 * changes, np.ones((1, length))
    codec.add_decoded(packets, bits, each)
    codec.add_decoded(packets, bits, total)
    np.testing.assert_allclose(each, expected, rtol=1e-12)
    np.testing.assert_allclose(total[0], 1 + expected.sum(axis=0), atol=1e-12)


def test_no_change_stays_none_and_a_run_that_has_diverged_shows():
    changes, received = np.array([[0, 0], [1, np.nan], [1, np.inf]]), np.zeros((3, 2))
    with np.errstate(invalid="ignore"):
        codec.add_decoded(codec.Sender(0 * received, 4).packets(changes), 4, received)
    assert not received[0].any() and not np.isfinite(received[1:]).any()


def test_a_packet_of_another_length_is_refused():
    with pytest.raises(ValueError, match="wrong size"):
        codec.add_decoded(np.zeros((1, 12), np.uint8), 4, np.zeros((1, 9)))


def test_the_quantiser_has_its_published_values():
    assert codec.quantiser(4) == pytest.approx((0.3352, 0.01154), rel=0.02)


def test_what_is_clipped_arrives_later():
    spiky = np.append(np.zeros(999), 1e6)[np.newaxis]
    sender, received = codec.Sender(0 * spiky, 4), 0 * spiky
    for _ in range(300):
        codec.add_decoded(sender.packets(spiky), 4, received)
    assert np.array_equal(received, sender.known) and sender.error < 1e-9


@pytest.mark.parametrize(("method", "split"), [("mp-amp", "rows"), ("c-mp-amp", "columns")])
def test_state_evolution_predicts_what_three_bits_cost(method, split):
    recipe = Recipe(1500, 5000, rate=0.1, snr_db=15, single=True)

    def errors(bits):
        settings = Settings(
            method, rate=0.1, variance=1.0, max_iterations=6, message_bits=bits, threads=1, damping=1
        )

        def work(world):
            A, y, x = recipe.make(world, split)
            return solve_block(A, y, world, split, settings, x)

        return on_threads(3, work)[0].history["mse"]

    noise = noise_variance(1500, 5000, 0.1, 15)
    exact, coded = (
        np.array(predict_mse(1500, [1667] * 3, 0.1, noise, [1], 6, each))
        for each in (0, codec.quantiser(3)[1])
    )
    assert coded[-1] > 1.05 * exact[-1]
    np.testing.assert_allclose(errors(3) / errors(None), coded / exact, rtol=0.05)
