// Two hosts with one configuration, whose servers are on 127.0.0.1.
import { api, serverStatus, upstreamStatus, withAdmin } from '../lib/admin.js';
import { createTask, nodeServer, pollTask, sessionless } from '../lib/generations.js';
import { assert, initialize, initializeRequest, request, test, waitFor } from '../lib/harness.js';
import { assertDeletedOnce } from '../lib/idle.js';
import { needsNamespaces, OtherHostEdge } from '../lib/other-host.js';
import { callPast } from '../lib/outages.js';
import { stored } from '../lib/stored.js';

/** The first host has the edges `a` and `sibling` and the server `ofA`; the second, `b` and `ofB`. */
async function twoHosts(lab, options = {}, server = () => lab.typescript()) {
  const [ofA, ofB, redis] = await Promise.all([server(), server(), lab.redis({ unix: true })]);
  const site = withAdmin({ servers: [ofA], redis: redis.patient, workers: 1, ...options });
  const [a, sibling] = await lab.edges(2, site);
  const b = await lab.start(OtherHostEdge, 'edge', { ...site, own: ofB });
  for (const edge of [a, b]) {
    await waitFor(async () => (await upstreamStatus(edge)).servers.length === 2, 'both hosts');
  }
  return { a, sibling, b, ofA, ofB, redis };
}

const onTwoHosts = (name, body) => test(name, needsNamespaces, body);

for (const recover of ['off', 'on']) {
  onTwoHosts(
    `a call through the other host fails, and changes nothing (recovery ${recover})`,
    async (lab) => {
      const { a, sibling, b, ofA, ofB } = await twoHosts(lab, { http: `mcp_recover ${recover};` });

      for (const [own, other, bystander] of [
        [a, b, ofB],
        [b, a, ofA],
      ]) {
        const session = await initialize(own);
        const home = await session.whoami();
        await stored(lab, home.session);
        const seen = bystander.ledger.requests().length;

        assert.equal((await session.call('whoami', {}, { via: other })).reason, 'server_remote');
        assert.equal((await session.delete({ via: other })).reason, 'server_remote');
        assert.equal(bystander.ledger.requests().length, seen);
        assert.deepEqual(await session.whoami(), home);
        if (own === a) assert.deepEqual(await session.whoami({ via: sibling }), home);
      }
    },
  );
}

onTwoHosts('an id alone does not lead to the wrong host', async (lab) => {
  const { a, sibling, b, ofB, redis } = await twoHosts(lab);
  await redis.kill();
  const session = await initialize(a);
  const home = await session.whoami();

  assert.equal((await session.call('whoami', {}, { via: b })).reason, 'store_unavailable');
  assert.deepEqual(ofB.ledger.requests(), []);
  assert.deepEqual(await session.whoami({ via: sibling }), home);
});

onTwoHosts("each DELETE goes to its own host's server", async (lab) => {
  const { a, b, ofA, ofB } = await twoHosts(lab, { http: 'mcp_idle_timeout 1s;' });
  for (let i = 0; i < 10; i++) await Promise.all([initialize(a), initialize(b)]);

  await waitFor(() => ofA.ledger.live().length + ofB.ledger.live().length === 0);
  for (const server of [ofA, ofB]) {
    assert.equal(server.ledger.deletes().length, 10);
    assertDeletedOnce([server], server.ledger.opened());
  }
});

onTwoHosts("caps, counts and drain marks are each host's own", async (lab) => {
  const { a, b, ofA } = await twoHosts(lab, { http: 'mcp_max_sessions per_server=2;' });
  const counts = async (edge) => (await upstreamStatus(edge)).servers.map((s) => s.sessions).join();
  await initialize(a);
  await initialize(a);
  await waitFor(async () => (await counts(b)) === '0,2');
  await initialize(b);
  await waitFor(async () => (await counts(a)) === '2,1');

  await api(b, 'drain', { upstream: 'workers', server: ofA.address });
  const marks = async () => (await upstreamStatus(a)).servers.map(({ drain }) => drain).join();
  await waitFor(async () => (await marks()) === 'serving,draining');
  assert.equal((await serverStatus(b, ofA)).drain, 'draining');
  assert.equal((await request(a, { body: initializeRequest() })).reason, 'servers_full');
});

onTwoHosts('a key stays on its host', async (lab) => {
  const server = () => lab.typescript({ sdk: 2 });
  const { a, b, ofB } = await twoHosts(lab, { location: 'mcp_key one;' }, server);
  const list = (edge) => request(edge, sessionless('tools/list'));
  assert.ok((await list(a)).message.result);

  assert.equal((await list(b)).reason, 'server_remote');
  assert.deepEqual(ofB.ledger.requests(), []);
});

onTwoHosts('so does a task', async (lab) => {
  const server = () => nodeServer(lab, 'tasks');
  const { a, b, ofB } = await twoHosts(lab, { http: 'mcp_tasks on;' }, server);
  const id = await createTask(a);
  const poll = (edge) => pollTask(edge, id);

  assert.equal((await poll(b)).reason, 'server_remote');
  assert.deepEqual(ofB.ledger.requests(), []);
  assert.ok((await poll(a)).message.result);
});

onTwoHosts("each host's daemon has a shared session of its own", async (lab) => {
  const daemon = () => lab.typescript({ daemon: true });
  const { a, b, ofA, ofB } = await twoHosts(lab, { affinity: 'shared' }, daemon);
  const first = await initialize(a);
  const second = await initialize(b);
  for (const edge of [a, b]) await (await initialize(edge)).whoami();
  await stored(lab, ...ofA.ledger.opened(), ...ofB.ledger.opened());
  await a.restart();

  assert.equal((await first.whoami()).session, ofA.ledger.opened().join());
  assert.equal((await second.whoami()).session, ofB.ledger.opened().join());
  assert.equal((await first.call('whoami', {}, { via: b })).reason, 'server_remote');
});

onTwoHosts('once its host has gone, a session is recovered on another', async (lab) => {
  const { a, b, ofA } = await twoHosts(lab, { http: 'mcp_recover on;' });
  const session = await initialize(b);
  await stored(lab, (await session.whoami()).session);
  await b.stop();

  const answer = await callPast('server_remote', () => session.call('whoami', {}, { via: a }));
  assert.ok(answer.value);
  assert.equal(ofA.ledger.opened().length, 1);
});

onTwoHosts('the retry of a call that asked for input stays on its host', async (lab) => {
  const result = { resultType: 'input_required', requestState: 'one' };
  const server = () =>
    lab.scripted((x) => (x.message.params.requestState ? x.normal() : x.result(result)));
  const { a, sibling, b, ofB } = await twoHosts(lab, {}, server);
  const call = (more) => sessionless('tools/call', { name: 'ask', arguments: {}, ...more });
  const { requestState } = (await request(a, call())).message.result;

  assert.equal((await request(b, call({ requestState }))).reason, 'server_remote');
  assert.deepEqual(ofB.requests, []);
  const retry = await request(sibling, call({ requestState }));
  assert.equal((await retry.logged()).mcp_outcome, 'state_routed');
});
