"""The lines of which random programs are made. `Writer.fill_in` says what each name in braces stands for."""

ARITHMETIC = ["{v} + {w}", "{v} * {w}", "{w} - {v}", "{v} * {c}", "{v} + {c}", "-{v}", "{v} + {any}", "{v} * {any}"]
ARITHMETIC += ["torch.addcmul({v}, {w}, {same})", "{v}.unsqueeze({d}) * {any}.unsqueeze({e})"]
SMOOTH = ["{v}.tanh()", "{v}.sigmoid() * {w}", "{v}.sin()", "F.silu({v})", "{v} / ({w}.square() + 1)"]
EXACT = ["torch.where({v} > {w}, {v}, {same})", "{v}.abs()", "{v}.relu()", "torch.maximum({v}, {w})", "{v} <= {w}"]
EXACT += ["{v}.clamp(-2, 3)", "{v}.masked_fill({w} == 1, {c})", "torch.remainder({v}, 3)"]
REDUCTIONS = ["{v}.sum({axes}, {keep})", "{v}.sum({d})", "{v} - {v}.sum({axes}, True)", "{v}.sum()"]
SMOOTH_REDUCTIONS = ["{v}.mean({axes}, {keep})", "{v}.softmax({d})", "{v}.log_softmax({d})", "{v}.logsumexp({axes})"]
SMOOTH_REDUCTIONS += ["{v}.var({axes}, False, {keep})", "F.layer_norm({v}, [{v}.size(-1)], None, None, 0.5)"]
EXACT_REDUCTIONS = ["{v}.amax({axes}, {keep})", "{v} - {v}.amin({d}, True)", "{v}.argmax({d})", "({v} > 0).any({d})"]
EXACT_REDUCTIONS += ["{v}.max({d}, {keep})[0]"]
VIEWS = ["{v}[{before}{range}]"] * 4 + ["{v}[{before}{k}]", "{v}.select({d}, n)", "{v}.narrow({d}, {k}, {m})"]
VIEWS += ["{v}.transpose({d}, {e})", "{v}.permute({order})", "{v}.unsqueeze({d})", "{v}.squeeze({d})"]
VIEWS += ["{v}.flatten({d})", "{v}.flatten(0, {d})", "{v}.unflatten({d}, [{m}, -1])", "{v}.unflatten({d}, [-1, 2])"]
VIEWS += ["{v}.reshape({v}.size({d}), -1)", "{v}.reshape(-1, {v}.size({d}))", "{v}.view(-1)", "{v}.contiguous()"]
VIEWS += ["{v}.chunk(2, {d})[{k}]", "{v}.split({m}, {d})[-1]", "{v}.diagonal({k}, {d}, {e})", "{v}.expand_as({any})"]
VIEWS += ["{v}.unsqueeze(0).expand([{m}] + list({v}.shape))"]
VIEWS += ["{v}.to({dtype})", "{v}.detach()"]
MOVES = ["torch.cat([{v}, {same}], {d})", "torch.cat([{v}[{before}{range}], {v}, {same}[{before}{range}]], {d})"] * 2
MOVES += ["torch.stack([{v}, {same}], {d})", "torch.stack([{same}, {v}, -{v}], -1)", "torch.cat([{v}, {any}], {d})"]
MOVES += ["{v}.flip({axes})", "{v}.roll({k}, {d})", "{v}.roll(n)", "{v}.repeat({counts})", "F.pad({v}, {widths})"]
MOVES += ["F.pad({v}, {widths}, value=s)", "{v}.tril({k})", "{v}.triu(n)", "{v}.clone()", "{v}.new_zeros({v}.shape)"]
MOVES += ["{v}.repeat_interleave({m}, {d})", "torch.cross({v}, {twin}, {d})"]
INDEXING = ["{v}.index_select({d}, {i} % {v}.size({d}))", "{v}[{before}{i} % (2 * {v}.size({d})) - {v}.size({d})]"]
INDEXING += ["{v}.gather({d}, {scattered})", "{v}[{i} % {v}.size(0), :, {i}.flip(0) % {v}.size(2)]"]
INDEXING += ["{v}[({i} % {v}.size(0)).unsqueeze(1), {i} % {v}.size(1)]"]
INDEXING += ["{v}.index_add({d}, {i} % {v}.size({d}), {twin}.index_select({d}, ({i} + 1) % {v}.size({d})))"]
INDEXING += ["{v}.scatter_add({d}, {scattered}, {twin})"]
INDEXING += ["{v}.index_put([{i} % {v}.size(0)], {twin}[0], accumulate=True)"]
LIBRARY = ["{v} @ {twin}.transpose(-1, -2)", "{v}.transpose(-1, -2) @ {twin}", "{v} @ {any}", "{v}.cumsum({d})"]
LIBRARY += ["F.linear({v}, {twin}.flatten(0, -2)[:3])", "{v} @ {twin}.reshape(-1, {v}.size(-1))[0]"]
LIBRARY += [
    "F.linear({v}, {v}.flatten(0, -2), {twin}.flatten(0, -2)[:, 0])",
    "torch.tensordot({v}, {twin}, [[{d}], [{d}]])",
]
LIBRARY += [
    f"torch.einsum('{each}', [{{v}}, {{twin}}])" for each in ("...i,...j->...ji", "i...,j...->ij", "...ij,...kj")
]
LIBRARY += [
    "torch.einsum('ab...,cb...,a...->c...', [{v}, {twin}, {v}[:, 0]])",
    "torch.bmm({v}, {twin}.permute(0, 2, 1))",
]
LIBRARY += ["F.linear({v}, {matrix})", "F.linear({v}, {matrix}, {bias})", "{v} @ {matrix}.t() @ {matrix}"] * 2
LIBRARY += ["torch.addmm({bias}, {v}.flatten(0, -2), {matrix}.t(), alpha={c})"]
LIBRARY += ["F.linear(F.linear({v}, {matrix}, {bias}) - 1, {matrix}.t()) + {v}"] * 2
SMOOTH_LIBRARY = ["F.linear(F.linear({v}, {matrix}).tanh(), {matrix}.t()).sin()", "F.avg_pool2d({v}, 2, 1)"]
SMOOTH_LIBRARY += [
    "F.scaled_dot_product_attention({v}, {keys}, {keys} * {c})",
    "F.scaled_dot_product_attention({v}, {keys}, {keys}, {scores} * 2)",
    "F.scaled_dot_product_attention({v}, {keys}, {keys}, {scores} > -1, scale=0.25)",
    "F.scaled_dot_product_attention({v}, {twin}.sin(), {twin}, is_causal={keep})",
    "F.scaled_dot_product_attention({v}[None] + 1, {v}[None].sin(), {twin}[None] * 2, is_causal={keep})[0].tanh()",
]
EXACT_LIBRARY = ["F.max_pool2d({v}, 2, 1)", "{v}.relu() @ {matrix}.t()"]
# These have enough steps to be replayed, and are too wide to become generated code.
SMOOTH_LAYERS = ["(F.linear({v}, {wide}).tanh() @ {square}).sigmoid() @ {square}.t()"]
EXACT_LAYERS = ["(F.linear({v}, {wide}).clamp(-1, 1) @ {square}).clamp(0, 1) @ {square}.t()"]
LIBRARY += ["F.linear({v}, {wide}[:16]) - F.linear({v}, {wide}[4:])"]  # in 16 bits these become one product
MASKS = ["{v}[{mask}]", "{v}[{mask}] * {twin}[{mask}]", "{v}[{before}{along}]", "{v}[{mask}].sum()"]
MASKS += ["{v}.index_select({d}, {along}.nonzero().squeeze(1))", "{v}[{before}torch.where({along})[0]]"]
MASKS += ["{v}[{mask}.nonzero()[:, 0]]", "{v}.masked_select(~{mask})", "{v}.index_put([{mask}], {twin}[{mask}] * 2)"]
EXACT_MASKS = ["{v}[{same} > 0]", "{v}[{v}.reshape({v}.size(0), -1).sum(1) > 0]", "{v}.masked_select({w} != 1)"]
EXACT_MASKS += ["({v} > {w}).nonzero()"]
PICKS = ["[{same}.clone(), {v}][-1]", "{{'a': {v}, 'b': {same}}}['a']", "({same}, {v})[1]"]

# For each kind of container, the ways to make one, to change the one called BOX, and to get a tensor from it.
FROM_SEQUENCE = ["BOX[{k}]", "BOX[{k}]", "torch.cat(BOX, {d})", "torch.stack(BOX, {d})", "BOX[0] * len(BOX)"]
CONTAINERS = {
    list: (
        ["[{v}, {same}]", "[{v}]", "[t * 2 for t in [{v}, {same}]]"],
        ["BOX.append({v})", "BOX[{k}] = {v}", "BOX.insert(0, {v})", "BOX.reverse()", "BOX.extend([{v}, {same}])"],
        [*FROM_SEQUENCE, "BOX.pop()", "BOX[1:][0]"],
    ),
    tuple: (["({v}, {same})", "{v}.chunk(2, {d})", "{v}.split({m}, {d})"], [], FROM_SEQUENCE),
    dict: (
        ["{{'a': {v}, 'b': {any}}}", "{{'b': {v}}}"],
        ["BOX['a'] = {v}", "BOX['c'] = {v}", "BOX.update({{'b': {v}}})"],
        ["BOX['a']", "BOX['b']", "BOX['c']", "BOX.get('c', {v})", "BOX.pop('a')", "list(BOX.values())[{k}]"],
    ),
}

WRITES = ["PART.add_(SOURCE)", "PART.mul_(SOURCE)", "PART.copy_(SOURCE)", "PART.mul_({c})", "PART.fill_({c})"]
WRITES += ["PART.zero_()", "PART.sub_(SOURCE, alpha=2)", "{v}[{before}{range}] = s"]
WRITES += ["{v}.index_add_({d}, {i} % {v}.size({d}), {v}.index_select({d}, ({i} + 1) % {v}.size({d})))"]
WRITES += ["{v}[{mask}] = {twin}[{mask}] * {c}", "{v}[{before}{along}] = s"]
EXACT_WRITES = ["{v}[{same} > 1] = 2", "PART.clamp_(min=0)", "PART.masked_fill_(SOURCE > 0, 1)"]
