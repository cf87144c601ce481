"""A chain of convolutions keeps its images with the channels innermost.

A product's vectors then run along the filters, which can be packed once, and it reads the windows
where they lie. Only temporaries are rearranged: the steps that touch one get other strides.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from .layout import Axis, Buffer, by_stride, is_injective, merged, split_at, volume
from .plan import Plan
from .steps import Loop, MatMul, Step

FEWEST_CHANNELS = 8
# The elements in the widest vector.
VECTOR = 16


def channels_last(plan: Plan) -> list[Step]:
    return _Layouts(plan).run()


class _Layouts:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.steps = list(plan.steps)
        # The buffers that have been rearranged, with their numbers of channels.
        self.channels: dict[Buffer | None, int] = {}
        self.users: defaultdict[Buffer | None, set[int]] = defaultdict(set)
        self.before_a_product: set[Buffer | None] = set()

    def run(self) -> list[Step]:
        if not any(self._filters(x) if isinstance(x, MatMul) else _narrow(x) for x in self.steps):
            return self.plan.steps
        for index, step in reversed(list(enumerate(self.steps))):
            buffers = [x.buffer for x in step.operands]
            if isinstance(step, MatMul) or not self.before_a_product.isdisjoint(step.written):
                self.before_a_product.update(buffers[:2] if isinstance(step, MatMul) else buffers)
            for buffer in buffers:
                self.users[buffer].add(index)
        external = self.plan.external
        for index, step in enumerate(self.plan.steps):
            self._choose_for_windows(self.steps[index], external)
            for buffer in step.written:
                if buffer not in external and buffer not in self.channels:
                    self._choose(self.steps[index], buffer)
        return [
            new if new is old else self._tidied(new)
            for new, old in zip(self.steps, self.plan.steps)
        ]

    def _filters(self, step: MatMul) -> tuple[list[Axis], list[Axis]] | None:
        """The axes of the filters and of the positions, if the product acts as a convolution."""
        a, b = (x.buffer for x in step.operands[:2])
        for own, other, image, weights in (step.m, step.n, 1, a), (step.n, step.m, 0, b):
            if not (own and other) or own[-1].strides[2] == 1:
                continue
            slides = not is_injective((x.extent, x.strides[image]) for x in (*other, *step.k))
            is_image = slides or step.operands[image].buffer in self.channels
            suits = weights and weights not in self.channels and (is_image or weights.is_constant)
            if suits and volume(own) >= FEWEST_CHANNELS:
                return own, other
        return None

    def _choose(self, step: Step, buffer: Buffer) -> None:
        at = max(i for i, x in enumerate(step.operands) if x.buffer is buffer)
        if isinstance(step, MatMul):
            roles = self._filters(step) if buffer in self.before_a_product else None
            channels, others = roles or ([], [])
        elif isinstance(step, Loop) and (source := self._largest_image(step)) is not None:
            count, axes = self.channels[step.operands[source].buffer], [*step.kept, *step.reduced]
            channels = [x for x in axes if 0 < abs(x.strides[source]) < count]
            others = [x for x in axes if x not in channels]
        else:
            return
        positions = min((abs(x.strides[at]) for x in channels), default=0)
        if positions > 1:
            outer = (abs(x.strides[at]) for x in others if abs(x.strides[at]) > positions)
            image = min(outer, default=buffer.size)
            if image % positions == buffer.size % image == 0:
                self._rearrange(buffer, image // positions, positions)

    def _choose_for_windows(self, step: Step, external: set[Buffer]) -> None:
        """The padded copy that starts a chain is made with its channels last."""
        if isinstance(step, MatMul) and len(step.k) > 1 and (roles := self._filters(step)):
            at, (count, strides) = int(roles[0] is step.m), step.k[0]
        elif found := _narrow(step):
            at, (count, strides) = found
        else:
            return
        image = step.operands[at].buffer
        suits = image not in external and image not in self.channels and count >= FEWEST_CHANNELS
        if image and suits and strides[at] > 1 and image.size % (count * strides[at]) == 0:
            self._rearrange(image, count, strides[at])

    def _largest_image(self, loop: Loop) -> int | None:
        sizes = {i: x.size for i, (x, _) in enumerate(loop.operands) if x and x in self.channels}
        return max(sizes, key=sizes.__getitem__, default=None)

    def _rearrange(self, buffer: Buffer, channels: int, positions: int) -> None:
        """Nothing changes unless every step that uses the buffer can follow."""
        changed = {}
        for index in self.users[buffer]:
            step: Step | None = self.steps[index]
            for at, operand in enumerate(self.steps[index].operands):
                if step and operand.buffer is buffer:
                    step = _transposed(step, at, channels, positions)
            if step is None:
                return
            changed[index] = step
        for index, step in changed.items():
            self.steps[index] = step
        self.channels[buffer] = channels

    def _tidied(self, step: Step) -> Step:
        if isinstance(step, Loop) and (at := self._largest_image(step)) is not None:
            kept, reduced = (merged(by_stride(axes, at)) for axes in (step.kept, step.reduced))
            return replace(step, kept=kept, reduced=reduced)
        return step


def _narrow(step: Step) -> tuple[int, Axis] | None:
    """For a depthwise convolution whose rows cannot fill a vector: its image and channels."""
    if not (isinstance(step, Loop) and len(step.kept) > 2 and len(step.reduced) > 1):
        return None
    channels, _, columns = step.kept[-3:]
    # For the filter's gradient, the rows of the image are among the reduced axes.
    if max(columns.extent, step.reduced[-1].extent) >= VECTOR or channels.extent % VECTOR:
        return None
    taps = [x.operand for x in step.body.values if x.kind == "load" and step.per_element[x.operand]]
    images = [i for i in taps if columns.strides[i]]
    has_filter = any(channels.strides[i] for i in taps if i not in images)
    if len(images) != 1 or not (has_filter and step.slides):
        return None
    return images[0], channels._replace(extent=VECTOR)


def _transposed(step: Step, at: int, channels: int, positions: int) -> Step | None:
    """The step, once an operand's [..., channels, positions] are [..., positions, channels]."""
    if not isinstance(step, Loop | MatMul):
        return None
    if isinstance(step, Loop) and any(
        x.kind == "gather" and x.operand == at for x in step.body.values
    ):
        return None
    image = channels * positions
    roles = [split_at(axes, at, (positions, image)) for axes in step.roles]

    def moved(offset: int) -> int:
        channel, position = divmod(abs(offset) % image, positions)
        size = abs(offset) // image * image + position * channels + channel
        return size if offset >= 0 else -size

    # The move is linear as long as no position runs over into the next channel, nor any channel
    # into the next image.
    axes, offset = [x for role in roles for x in role], step.operands[at].offset
    if not (_stays_within(positions, offset, axes, at) and _stays_within(image, offset, axes, at)):
        return None
    operands = list(step.operands)
    operands[at] = operands[at]._replace(offset=moved(offset))
    roles = [
        [Axis(n, (*own[:at], moved(own[at]), *own[at + 1 :])) for n, own in role] for role in roles
    ]
    return step.with_roles(roles, operands)


def _stays_within(period: int, offset: int, axes: Sequence[Axis], at: int) -> bool:
    low = high = offset % period
    for extent, strides in axes:
        reach = (extent - 1) * (abs(strides[at]) % period)
        low, high = (low - reach, high) if strides[at] < 0 else (low, high + reach)
    return low >= 0 and high < period
