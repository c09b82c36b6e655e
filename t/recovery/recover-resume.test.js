// A call that its client resumes fails once the server no longer has it.
import { api, withAdmin } from '../lib/admin.js';
import { assert, connect, initialize, test, toolCall, waitFor } from '../lib/harness.js';
import { oneEdge, twoEdges } from '../lib/recovery.js';

const pausing = (lab) => lab.typescript({ eventStore: true });
const withId = (id) => ({ headers: { 'last-event-id': id } });
const resumes = (server) =>
  server.ledger.requests({ method: 'GET' }).filter(({ headers }) => headers['last-event-id']);

/** Pauses a call, and resolves to the options of a GET that resumes it. */
async function paused(session, id, tag = 'never') {
  const answer = await session.post({ ...toolCall('pause', { tag }), id });
  return withId(answer.events.at(-1).id);
}

async function assertFails(stream, id, reason = 'server_failed') {
  await waitFor(() => stream.state === 'ended', 'the stream to end');
  const errors = stream.messages.filter(({ error }) => error);
  assert.deepEqual(
    [stream.status, ...errors.map((message) => [message.id, message.error.data.reason])],
    [200, [id, reason]],
  );
}

for (const [what, options, lose, reason = 'server_failed'] of [
  ['forgets the session', {}, (server) => server.control('forget')],
  ['is killed', {}, (server) => server.kill()],
  ['is drained', {}, drain],
  [
    'forgets a session that is not recovered',
    { upstream: 'mcp_recover off;' },
    (server) => server.control('forget'),
    'session_lost',
  ],
]) {
  test(`official clients fail a paused call whose server ${what}`, async (lab) => {
    const [server, spare] = await Promise.all([pausing(lab), lab.scripted()]);
    const servers = [server, `${spare.address} backup`];
    const edges = await twoEdges(lab, withAdmin({ servers, ...options }));
    const runs = ['typescript', 'typescript2', 'python'].map((sdk) =>
      lab.load(edges, { sdk, calls: 1, tool: 'pause', terminate: false }),
    );
    await waitFor(() => resumes(server).length >= 3, 'three resumed calls', 60_000);
    await lose(server, edges);

    for (const run of runs) {
      const { failures } = await run.finish();
      assert.deepEqual(
        failures.map((failure) => failure.reason),
        [reason],
      );
    }
  });
}

function drain(server, edges) {
  return api(edges[0], 'drain', { server: server.address, move: true });
}

test('a call is resumed in its own backend session, and in no later one', async (lab) => {
  const server = await pausing(lab);
  const session = await initialize(await twoEdges(lab, { servers: [server] }));
  const ids = [7, 1234567890, 'a: "b" + é%41'];
  const old = [];
  for (const id of ids) old.push(await paused(session, id));

  await server.control('forget');
  await session.whoami();
  const fresh = await session.listen(await paused(session, 8, 'fresh'));

  for (const [i, id] of ids.entries()) await assertFails(await session.listen(old[i]), id);

  server.release('fresh');
  await fresh.waitForMessage(({ id, result }) => id === 8 && result);
  for (const { headers } of resumes(server)) assert.match(headers['last-event-id'], /^\d+$/);
});

test('a call whose connection was cut, twice, fails too', async (lab) => {
  const server = await pausing(lab);
  const session = await initialize(await oneEdge(lab, { servers: [server] }));
  const call = await session.open({ body: { ...toolCall('progress', { block: true }), id: 5 } });
  await call.waitForMessage(({ params }) => params.progress === 3);
  call.close();

  const again = await session.listen(withId(call.events[0].id));
  await again.waitForMessage(({ params }) => params.progress === 3);
  again.close();

  await server.control('forget');
  await assertFails(await session.listen(withId(again.events.at(-1).id)), 5);
});

for (const ignoring of ['', 'ignore_streams']) {
  test(`a call fails once its session is dormant ${ignoring}`.trim(), async (lab) => {
    const server = await pausing(lab);
    const upstream = `mcp_idle_timeout 2s ${ignoring};`;
    const session = await initialize(await oneEdge(lab, { servers: [server], upstream }));
    const options = await paused(session, 1);
    const early = ignoring && (await session.listen(options));
    await waitFor(() => server.ledger.live().length === 0);
    await assertFails(early || (await session.listen(options)), 1);
  });
}

test('without recovery, a call fails once its server stays out of reach', async (lab) => {
  const server = await pausing(lab);
  const session = await initialize(await lab.edges(1, { servers: [server] }));
  const options = await paused(session, 1);
  await server.kill();
  await assertFails(await session.listen(options), 1, 'server_unreachable');
});

test("the TypeScript client's listening stream outlives its failed call", async (lab) => {
  const server = await pausing(lab);
  const [edge] = await oneEdge(lab, { servers: [server] });
  const peer = await connect(edge);
  const call = assert.rejects(peer.call('pause'), /The server failed/);
  await waitFor(() => resumes(server).length);
  await server.control('forget');
  await call;

  await waitFor(() => peer.fetch.requests.some(({ status }) => status === 405));
  await waitFor(async () => {
    await server.control('notify', { data: 'still' });
    return peer.notifications.some(({ params }) => params?.data === 'still');
  });
  assert.deepEqual([peer.errors, edge.accessLog({ mcp_outcome: 'stream_replaced' })], [[], []]);
});

test('a listening stream comes back with an id of the old backend session', async (lab) => {
  const server = await pausing(lab);
  const session = await initialize(await oneEdge(lab, { servers: [server] }));
  const hears = (stream, data) =>
    waitFor(async () => {
      await server.control('notify', { data });
      return stream.messages.some(({ params }) => params?.data === data);
    });

  const first = await session.listen();
  await hears(first, 'before');
  first.close();
  const { id } = first.events.find((event) => event.id);

  // The new backend session has that id too, on a call's stream.
  await server.control('forget');
  for (let call = 0; call <= id; call++) await session.whoami();

  const second = await session.listen(withId(id));
  await hears(second, 'after');
  second.close();

  assert.deepEqual(resumes(server), []);

  // An id of the new one does reach it.
  const newest = second.events.findLast((event) => event.id).id;
  await session.listen(withId(newest));
  const { headers } = await waitFor(() => resumes(server)[0]);
  assert.equal(headers['last-event-id'], newest.split(':')[1]);
});
