// What a client is told after its stream has heard nothing for a while; and where a listen goes.
import { createTask } from '../lib/generations.js';
import {
  assert,
  eventually,
  initialize,
  notification,
  rpc,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { stored, unstored } from '../lib/stored.js';
import {
  ACKNOWLEDGED,
  beats,
  heard,
  Listener,
  oneEdge,
  onBothStores,
  scriptedGets,
  Subscription,
  logMessage,
  TOOLS_CHANGED,
} from '../lib/streams.js';

const ID = 'io.modelcontextprotocol/subscriptionId';
const LISTS = ['tools', 'prompts', 'resources'].map((list) => `notifications/${list}/list_changed`);
const UPDATED = 'notifications/resources/updated';

const worker = shared((lab) => lab.typescript());

const told = (stream) =>
  stream.messages
    .filter(({ method }) => /list_changed|updated/.test(method))
    .map(({ method, params }) => params?.uri ?? method);

/** Acknowledges each listen with `granted`, and keeps them in `listens`. */
async function listened(lab, granted) {
  const server = await lab.scripted((x) => {
    if (x.rpc !== 'subscriptions/listen')
      return x.result({ resultType: 'task', taskId: x.message.params.arguments.id });
    server.listens.push(x);
    x.stream();
    x.event(notification(ACKNOWLEDGED, { _meta: { [ID]: x.message.id }, notifications: granted }));
  });
  return Object.assign(server, { listens: [] });
}

test('a listen that is attached again is told of all that was acknowledged', async (lab) => {
  const uris = ['file:///a', 'file:///"b"\n'];
  const granted = {
    toolsListChanged: true,
    promptsListChanged: false,
    resourceSubscriptions: uris,
  };
  const server = await listened(lab, granted);
  const [edge] = await oneEdge(lab, { servers: [server] });
  const notifications = { ...granted, promptsListChanged: true, resourcesListChanged: true };
  const { stream, id } = await Subscription.acknowledged(server, edge, { notifications });

  await server.kill();
  await beats(stream, 5);
  assert.deepEqual(told(stream), []);
  await server.start();
  await eventually(() => told(stream), [TOOLS_CHANGED, ...uris]);
  assert.deepEqual(
    stream.messages.map(({ method }) => method),
    [ACKNOWLEDGED, TOOLS_CHANGED, UPDATED, UPDATED],
  );
  assert.ok(stream.messages.every(({ params }) => params._meta[ID] === id));
});

test('gaps in quick succession are told once, after a pause', async (lab) => {
  const server = await listened(lab, { toolsListChanged: true });
  const [edge] = await oneEdge(lab, {
    servers: [server],
    upstream: 'mcp_stream_idle_timeout 100ms;',
  });
  const began = Date.now();
  const { stream } = await Subscription.acknowledged(server, edge);
  await waitFor(() => told(stream).length >= 2, 'the second telling');
  assert.ok(Date.now() - began >= 5000);
  assert.ok(server.listens.length > told(stream).length + 1);
});

onBothStores('a GET that was parked is told of its lists and subscriptions', async (lab, start) => {
  const server = await worker();
  const edges = await start({ servers: [server], upstream: 'mcp_max_streams per_server=1;' });
  const holder = await Listener.start(server, edges[0]);
  await holder.untilAttached();
  const parked = await Listener.create(server, edges.at(-1));
  for (const [verb, uri] of [
    ['subscribe', 'a:1'],
    ['subscribe', 'a:2'],
    ['unsubscribe', 'a:1'],
  ]) {
    await parked.session.post(rpc(`resources/${verb}`, { uri }));
    await (verb === 'subscribe' ? stored : unstored)(lab, uri);
  }
  await parked.listen();
  await beats(parked.stream, 5);
  assert.deepEqual([told(holder.stream), told(parked.stream)], [[], []]);

  holder.stream.close();
  await parked.hears();
  await eventually(() => told(parked.stream), [...LISTS, 'a:2']);
});

test('a GET that follows a recovery hears of its lists once', async (lab) => {
  const server = await lab.typescript();
  const [edge] = await oneEdge(lab, { servers: [server], upstream: 'mcp_recover on;' });
  const { session, stream } = await Listener.start(server, edge);
  await session.post(rpc('resources/subscribe', { uri: 'a:1' }));
  await server.restart();
  await eventually(() => told(stream), [...LISTS, 'a:1']);
});

for (const replays of [true, false]) {
  test(`a GET is ${replays ? 'not told if its server replays' : 'told unless its server replays'} the gap`, async (lab) => {
    const send = (x, id) => x.res.write(`id: ${id}\ndata: ${JSON.stringify(logMessage(id))}\n\n`);
    const server = await scriptedGets(lab, (x, i) => {
      x.stream();
      if (i === 0 || (replays && x.headers['last-event-id'])) send(x, i + 1);
      if (i === 0) x.res.end();
    });
    const { handler } = server;
    const result = {
      protocolVersion: '2025-11-25',
      capabilities: { tools: { listChanged: true } },
    };
    server.handler = (x) =>
      x.rpc === 'initialize' ? x.result(result, { 'Mcp-Session-Id': 'a' }) : handler(x);
    const [edge] = await oneEdge(lab, { servers: [server] });
    const stream = await (await initialize(edge)).listen();

    await eventually(
      () => [heard(stream), told(stream)],
      replays ? [[1, 2], []] : [[1], [TOOLS_CHANGED]],
    );
    await beats(stream, 12);
    assert.equal(told(stream).length, replays ? 0 : 1);
  });
}

onBothStores(
  'a listen goes to the server of its tasks, if they have but one',
  async (lab, start) => {
    const servers = await times(3, () => listened(lab, {}));
    const edges = await start({ servers, upstream: 'mcp_tasks on;', workers: 1 });
    const ids = await times(6, (i) => createTask(edges[0], { id: `task ${i}` }), 1);
    const listen = (taskIds) =>
      Subscription.acknowledged(null, edges.at(-1), { notifications: { taskIds } });
    const counts = () => servers.map(({ listens }) => listens.length);

    await times(3, () => listen([ids[1], ids[4], 'unknown']), 1);
    assert.deepEqual(counts(), [0, 3, 0]);
    await times(3, () => listen([ids[1], ids[2]]), 1);
    assert.deepEqual(counts(), [1, 4, 1]);

    await servers[1].kill();
    await eventually(() => counts()[0] + counts()[2], 6);
  },
);
