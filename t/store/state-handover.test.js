// A stream can keep an earlier zone alive for days, and its file goes out of date meanwhile.
import { api, serverStatus, withAdmin } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import { assert, initialize, open, test, waitFor } from '../lib/harness.js';

async function heldZone(lab, options) {
  const server = await lab.scripted((x) =>
    x.rpc === 'subscriptions/listen' ? x.stream() : x.normal(),
  );
  const edge = await lab.edge(withAdmin({ servers: [server], workers: 1, ...options }));
  await open(edge, sessionless('subscriptions/listen', { notifications: {} }));
  return { server, edge };
}

test('a session in use is not reaped by the last use in such a file', async (lab) => {
  const { server, edge } = await heldZone(lab, { http: 'mcp_idle_timeout 3s;' });
  const session = await initialize(edge);
  const home = await session.whoami();

  /** Calls until a session that is opened now has been reaped. */
  async function stayBusy() {
    const idle = await (await initialize(edge)).whoami();
    await waitFor(async () => {
      assert.deepEqual(await session.whoami(), home);
      return server.deletes().some((request) => request.session === idle.session);
    });
  }

  for (const affinity of ['size=2m', 'size=3m']) {
    await edge.reload({ affinity });
    await stayBusy();
  }
});

test('a drain mark does not come back from it', async (lab) => {
  const { server, edge } = await heldZone(lab);
  const target = { upstream: 'workers', server: server.address };
  await api(edge, 'drain', target);

  await edge.reload({ affinity: 'size=2m' });
  await edge.waitForLog('has saved the records');
  await waitFor(async () => (await serverStatus(edge, server)).drain === 'draining');
  await api(edge, 'undrain', target);

  await edge.reload({ affinity: 'size=3m' });
  await edge.waitForLog('saved records');
  assert.equal((await serverStatus(edge, server)).drain, 'serving');
});
