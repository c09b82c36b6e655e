// What the tests of the Redis link share: clients that call through a fault, and checks after it.
import { assert, assertCleanRun, connect, initialize, shared, times, waitFor } from './harness.js';

export const UP = 'mcp store "workers" is up';
export const DOWN = 'mcp store "workers" is down: ';

/** For tests that count state changes, which a starved Redis would add to. */
export const PATIENT = 'timeout=5s';

export const workers = shared((lab) => times(2, () => lab.typescript()));

/** The changes of the store's state that an edge has logged, as "up" and "down". */
export const changes = (edge) =>
  edge.errorLog(/mcp store "workers" is /).map((line) => (line.includes(UP) ? 'up' : 'down'));

export const allUp = (edges) =>
  waitFor(() => edges.every((edge) => changes(edge).at(-1) === 'up'), 'the store', 30_000);

export const allDown = (edges, cause) =>
  Promise.all(edges.map((edge) => edge.waitForLog(new RegExp(`${DOWN}.*${cause}`))));

/** Each edge learns, as only the store can tell it, that a session was deleted on another. */
export async function assertShared(edges) {
  for (const [i, via] of edges.entries()) {
    const learns = async () => {
      const session = await initialize(edges.at(i - 1));
      await session.delete();
      return (await session.call('whoami', {}, { via })).reason === 'session_deleted';
    };
    await waitFor(learns, `${via.name} to learn of a deletion through the store`);
  }
}

/**
 * Official clients that call until finish(), which fails if any call did: some in sessions that
 * stay open, and some in one new session after another.
 */
export async function startTraffic(lab, edges, sdks = ['typescript']) {
  const slow = { tool: 'sleep', args: { ms: 50 } };
  const loads = sdks.map((sdk) => lab.load(edges, { ...slow, sdk, sessions: 3, hold: 'calling' }));
  await Promise.all(loads.map((load) => load.ready()));

  const old = await connect(edges[0]);
  const home = await old.call();
  const failures = [];
  let targets = edges;
  let sessions = 0;
  let running = true;
  lab.closeFirst(() => (running = false));

  const churn = (async () => {
    while (running) {
      const report = await lab.load(targets, { ...slow, calls: targets.length }).finish();
      failures.push(...report.failures);
      sessions++;
    }
  })();

  const traffic = {
    /** Resolves once whole sessions have begun and ended from now on. */
    async progress() {
      const goal = sessions + 3;
      await waitFor(() => sessions >= goal, 'new sessions', 30_000);
    },

    /** Starts one more edge, which must serve a session from before the fault, and new ones. */
    async addEdge(options = edges[0].options) {
      const via = await lab.edge(options);
      const session = (await initialize(via)).with({ id: old.transport.sessionId });
      assert.deepEqual(await session.whoami(), home);
      targets = [...targets, via];
      await traffic.progress();
      return via;
    },

    async finish() {
      await traffic.progress();
      running = false;
      await churn;
      assert.deepEqual(failures, []);
      for (const load of loads) assertCleanRun(await load.finish(), 3);
      assert.deepEqual(await old.call(), home);
      await allUp(targets);
      await assertShared(targets);
    },
  };
  return traffic;
}
