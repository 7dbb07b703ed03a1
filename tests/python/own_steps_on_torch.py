"""Custom training steps in PyTorch's form. Run this module to check them."""

import functools

import torch
from python.own_steps import Parts, assert_follows_keras, gan, mlp
from python.twins import numbers

import tahr
from python import edge_values, own_steps


class TorchGan(Parts):
    def train_step(self, data):
        real, noise = data
        fake = self.generator(noise)
        between = ((real + fake.detach()) / 2).requires_grad_(True)
        (slopes,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
        judged = self.critic(torch.cat([fake.detach(), real]))
        labels = torch.cat([torch.ones((real.shape[0], 1)), torch.zeros(real.size(0), 1)])
        d_loss = torch.nn.functional.binary_cross_entropy_with_logits(judged, labels)
        d_loss = d_loss + ((slopes.flatten(1).norm(dim=1) - 1) ** 2).mean()
        self.descend(d_loss, self.critic, self.d_optimizer)
        g_loss = self.critic(fake).mean()
        self.descend(g_loss, self.generator, self.optimizer)
        return self.report(d_loss, g_loss)

    def descend(self, loss, part, optimizer):
        self.zero_grad()
        loss.backward()
        with torch.no_grad():
            optimizer.apply([w.value.grad for w in part.trainable_weights], part.trainable_weights)


def gan_in_the_form_of_torch():
    def make():
        model = gan(TorchGan)
        model.optimizer.build(model.generator.trainable_weights)
        return model

    assert_follows_keras(make, numbers(4, 4, 1), numbers(3))


def _clip_and_apply(model):
    torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    weights = model.network.trainable_weights
    weights[0].value.grad *= 2
    model.optimizer.apply([weight.value.grad for weight in weights], weights)


def _descend_in_place(model):
    for parameter, average in zip(
        model.network.parameters(), model.average.parameters(), strict=True
    ):
        parameter -= 0.1 * parameter.grad
        parameter.data = parameter.data * 0.99
        average.data.mul_(0.9).add_(parameter.data, alpha=0.1)


class TorchUpdate(Parts):
    def train_step(self, x):
        self.zero_grad()
        y = same = self.network(x)
        y += 1
        loss = same.square().mean()
        loss.backward()
        with torch.no_grad():
            self.update(self)
        return self.report(loss)


def what_a_step_writes_in_place_is_followed_or_refused():
    def make(update):
        return TorchUpdate(network=mlp(2, 1), average=mlp(2, 1), update=update)

    for update in (_clip_and_apply, _descend_in_place):
        assert_follows_keras(functools.partial(make, update), numbers(2))

    def through_a_view(model):
        gradient = model.network.weights[0].value.grad
        gradient[0].zero_()
        return gradient + 1

    total = torch.zeros(5)
    faults = {
        "keras.optimizers": lambda model: torch.optim.SGD(model.parameters()).step(),
        "keras.Variable": lambda model: total.add_(model.network.weights[1].value),
        "clone()": through_a_view,
    }
    for advice, update in faults.items():
        (problem,) = tahr.check(make(update), numbers(2))
        assert advice in problem, problem


def each_function_on_edge_values():
    edge_values.assert_functions_agree("float32")
    edge_values.assert_functions_agree("int32")


CASES = [
    gan_in_the_form_of_torch,
    what_a_step_writes_in_place_is_followed_or_refused,
    each_function_on_edge_values,
    *own_steps.CASES,
]

if __name__ == "__main__":
    for case in CASES:
        case()
