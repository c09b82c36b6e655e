import { createHash } from 'node:crypto';

/** Seeded choices. Each actor has dice of its own, so that timing does not change its choices. */
export function dice(...names) {
  let throws = 0;
  const next = () =>
    createHash('sha256').update(`${names} ${throws++}`).digest().readUInt32BE() / 2 ** 32;
  const between = (least, most) => least + Math.floor(next() * (most - least + 1));
  return {
    between,
    pick: (items) => items[between(0, items.length - 1)],
    shuffle: (items) =>
      items
        .map((item) => [next(), item])
        .sort(([a], [b]) => a - b)
        .map(([, item]) => item),
  };
}
