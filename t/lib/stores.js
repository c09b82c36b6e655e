// Runs a test on both stores: one edge with shared memory alone, and two edges with Redis.
import { test } from './harness.js';

export const MEMORY = 'shared memory';
export const REDIS = 'Redis, two edges';

/** By store, `start(lab, options)` for its edges. `complete` adds a file's defaults to the options. */
export const bothStores = (complete = (options) => options) => ({
  [MEMORY]: (lab, options) => lab.edges(1, complete(options)),
  async [REDIS](lab, { redis, ...options }) {
    const { patient } = redis ?? (await lab.redis());
    return lab.edges(2, complete({ ...options, redis: patient }));
  },
});

/** Returns a test() that declares one for each store. Its body gets the lab and `start(options)`. */
export const testOn =
  (stores) =>
  (name, ...rest) => {
    const body = rest.pop();
    for (const [store, start] of Object.entries(stores)) {
      test(`${name} (${store})`, ...rest, (lab) => body(lab, (options) => start(lab, options)));
    }
  };
