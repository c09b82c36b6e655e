// What an open stream means for its session's mcp_idle_timeout.
import { adminEdges, api } from '../lib/admin.js';
import { assert, shared, test, times, waitFor } from '../lib/harness.js';
import { beats, ended, HEARTBEAT, Listener, onBothStores } from '../lib/streams.js';

const worker = shared((lab) => lab.typescript());

onBothStores('an open stream keeps its session alive, parked or attached', async (lab, start) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=1; mcp_idle_timeout 2s;';
  const edges = await start({ servers: [server], upstream });
  const listeners = await times(2, (i) => Listener.start(server, edges.at(-i)), 1);
  const streamless = await Listener.create(server, edges);
  await waitFor(() => server.ledger.deletes(streamless.id).length);
  await beats(listeners[1].stream, 5);
  assert.equal(server.ledger.deletes().length, 1);

  listeners.forEach(({ stream }) => stream.close());
  await waitFor(() => listeners.every(({ id }) => server.ledger.deletes(id).length === 1));
});

onBothStores('with ignore_streams, the session ends and its stream too', async (lab, start) => {
  const server = await worker();
  const upstream = 'mcp_max_streams per_server=1; mcp_idle_timeout 2s ignore_streams;';
  const edges = await start({ servers: [server], upstream });
  for (const { id, stream } of await times(2, (i) => Listener.start(server, edges.at(-i)), 1)) {
    await ended(stream, 'session_idle');
    await waitFor(() => server.ledger.deletes(id).length === 1);
  }
});

test('at the default timeout, a session is idle from the end of its stream', async (lab) => {
  const server = await worker();
  const [edge] = await adminEdges(lab, 1, { servers: [server], location: HEARTBEAT });
  const { stream } = await Listener.start(server, edge);
  const idle = async () => (await api(edge, 'sessions')).sessions[0].idle;
  await beats(stream, 25);
  assert.equal(await idle(), 0);

  stream.close();
  await waitFor(async () => (await idle()) > 0, 'an idle time', 10_000);
});
