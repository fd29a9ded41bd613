"""The barriers that the native back end leaves out. ThreadSanitizer checks that it may."""

import numpy as np

from fastnn._engine.optimizers import Descent
from fastnn._engine.step import Layer, Step
from fastnn._kernels.native.barriers import waits_after
from fastnn._kernels.ops import Cost, Noise, Source, Term


def new_step():
    step = Step(np.float32, 8, Descent(0.1))
    layer = Layer(step.parameter("W", np.zeros((20, 20))), step.parameter("b", np.zeros(20)))
    return step, step.batch(Source(np.zeros((8, 20)))), layer


def waits(step, in_place=()):
    return [int(wait) for wait in waits_after(step.program().operations, in_place)]


def test_operations_on_a_threads_own_rows_run_on():
    step, x, layer = new_step()
    y = step.forward(step.multiply_add(step.corrupt(x, Noise.MASKING, 0.5), x), layer)
    step.descend_layer(layer, x, step.loss(Cost.SQUARED_ERROR, y, x))
    assert waits(step) == [0, 0, 1, 1, 1, 0, 1]


def test_a_row_that_spreads_is_waited_for():
    step, x, layer = new_step()
    step.multiply_add(x, step.multiply_add(layer.bias, scale=2))
    assert waits(step) == [0, 1, 1]


def test_weights_do_not_move_while_any_thread_reads_them():
    step, x, layer = new_step()
    step.forward(x, layer)
    step.multiply_add(x, scale=2)
    step.descend(layer.weights, Term(x, x))
    assert waits(step) == [1, 0, 1, 1]


def test_no_cost_is_added_while_the_last_steps_are_collected():
    step, x, _ = new_step()
    for cost, target in (Cost.SQUARED_ERROR, x), (Cost.SOFTMAX, step.zeros(1)):
        step.loss(cost, x, target)
    assert waits(step) == [1, 1, 1]


def test_weights_that_are_read_in_place_have_a_barrier_on_each_side():
    step, x, layer = new_step()
    step.forward(step.zeros(20), layer)
    step.multiply_add(x, scale=2)
    assert waits(step, {layer.weights}) == [1, 1, 1]
