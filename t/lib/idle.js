import { assert, initialize, waitFor } from './harness.js';

export const allDeletes = (servers) => servers.flatMap(({ ledger }) => ledger.deletes());

/**
 * Abandons a session and waits for its DELETE, twice. Afterwards the reaper has had its chance at
 * every older session, which is what a test needs before it can say that a DELETE did not come.
 */
export async function reaperRounds(edges, servers, options) {
  for (let round = 0; round < 2; round++) {
    const { session } = await (await initialize(edges, options)).whoami();
    const deleted = () => allDeletes(servers).some((request) => request.session === session);
    await waitFor(deleted, 'the DELETE of an abandoned session');
  }
}

export function assertDeletedOnce(servers, ids) {
  const deletes = allDeletes(servers);
  const counts = ids.map((id) => deletes.filter(({ session }) => session === id).length);
  assert.deepEqual(counts, Array(ids.length).fill(1));
}
