// What a recovery sends to the server, and what the client hears of it.
import {
  assert,
  connect,
  initialize,
  initializeRequest,
  notification,
  PROTOCOL_VERSION,
  range,
  request,
  rpc,
  Session,
  shared,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import {
  changedLists,
  LISTS_CHANGED,
  logged,
  loseSessions,
  onBothStores,
  onOneStore,
  placed,
  received,
  twoEdges,
} from '../lib/recovery.js';
import { setUpRelayed } from '../lib/store-faults.js';
import { stored, unstored } from '../lib/stored.js';

const typescript = shared((lab) => lab.typescript());

const subscribe = (session, uri) => session.post(rpc('resources/subscribe', { uri }));

onBothStores('the handshake and settings are replayed as the caller', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server], location: 'mcp_owner $http_x_user;' });
  const params = { clientInfo: { name: 'né "quoted"', version: '2' }, capabilities: { roots: {} } };
  const session = await initialize(edges, { params, token: 'old', headers: { 'x-user': 'a' } });
  await session.post(rpc('logging/setLevel', { level: 'debug' }));
  await stored(lab, 'debug');
  await subscribe(session, 'file:///"é"\\\n');
  await stored(lab, 'file:///');

  loseSessions(server);
  const before = server.requests.length;
  const { session: renewed } = await session.whoami({ token: 'new' });
  const [, ...sent] = server.requests.slice(before);

  assert.deepEqual(
    sent.map((request) => [request.rpc, request.session]),
    [
      ['initialize', undefined],
      ['notifications/initialized', renewed],
      ['logging/setLevel', renewed],
      ['resources/subscribe', renewed],
      ['tools/call', renewed],
    ],
  );
  assert.deepEqual(sent[0].body, server.requests[0].body);
  assert.deepEqual(sent[3].message.params, { uri: 'file:///"é"\\\n' });
  for (const { headers } of sent) assert.equal(headers.authorization, 'Bearer new');
  for (const { headers } of sent.slice(1)) {
    assert.equal(headers['mcp-protocol-version'], PROTOCOL_VERSION);
  }
});

onBothStores('the last log level and open subscriptions come back', async (lab, start) => {
  const server = await typescript();
  const session = await initialize(await start({ servers: [server] }));

  for (const level of ['debug', 'warning']) {
    await session.post(rpc('logging/setLevel', { level }));
    await stored(lab, level);
  }
  await session.post(rpc('logging/setLevel', { level: 'no such level' }));

  const uris = range(6).map((i) => `file:///${i}`);
  await Promise.all(uris.map((uri) => subscribe(session, uri)));
  await stored(lab, ...uris);
  await subscribe(session, uris[0]);
  await session.post(rpc('resources/unsubscribe', { uri: uris[3] }));
  await unstored(lab, uris[3]);

  for (let round = 0; round < 2; round++) {
    await server.control('forget');
    const { level, subscriptions, client } = (await session.call('state')).value;
    assert.deepEqual([level, client.name], ['warning', 'raw']);
    assert.deepEqual(
      subscriptions.sort(),
      uris.filter((uri) => uri !== uris[3]),
    );
  }
});

onBothStores('subscriptions past 32 KiB work, but do not come back', async (lab, start) => {
  const server = await typescript();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);
  const uris = range(5).map((i) => `file:///${i}`.padEnd(8000, 'x'));
  const kept = uris.slice(0, 4);

  for (const uri of kept) {
    await subscribe(session, uri);
    await stored(lab, uri);
  }
  await subscribe(session, uris[4]);
  await logged(edges, 'more than 32 KiB of subscriptions');
  await session.post(rpc('logging/setLevel', { level: 'error' }));
  await stored(lab, 'error');
  assert.deepEqual((await session.call('state')).value.subscriptions, uris);

  await server.control('forget');
  const { level, subscriptions } = (await session.call('state')).value;
  assert.deepEqual([level, subscriptions], ['error', kept]);
});

onBothStores('one handshake serves all concurrent requests', async (_, start) => {
  const server = await typescript();
  const session = await initialize(await start({ servers: [server] }));

  for (let round = 1; round <= 3; round++) {
    await server.control('forget');
    const answers = await times(40, (i) => session.call('echo', { text: `${i}` }));
    answers.forEach(({ value }, i) => assert.equal(value.text, `${i}`));
    assert.equal(new Set(answers.map(({ value }) => value.session)).size, 1);
    assert.equal(server.ledger.requests({ rpc: 'initialize' }).length, 1 + round);
    assert.equal(server.ledger.calls().length, 40 * round);
  }
});

onBothStores('a handshake goes on when its client leaves', async (lab, start) => {
  const server = await lab.scripted();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);
  const leave = new AbortController();

  loseSessions(server, (exchange) => exchange.rpc === 'initialize' || exchange.normal());
  const call = fetch(edges[0].url, {
    method: 'POST',
    headers: { 'mcp-session-id': session.id, 'content-type': 'application/json' },
    body: JSON.stringify(rpc('ping')),
    signal: leave.signal,
  });
  const replay = await waitFor(() => received(server, 'initialize')[1]);
  leave.abort();
  await assert.rejects(call);
  await edges[0].logged({ status: 499 });

  replay.open('second');
  assert.equal((await session.whoami({ via: edges.at(-1) })).session, 'second');
  assert.equal(received(server, 'ping').length, 1);
});

onOneStore('a notification is delivered after a recovery', async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));

  loseSessions(server);
  const method = 'notifications/roots/list_changed';
  assert.equal((await session.post(notification(method))).status, 202);
  assert.equal(received(server, method).at(-1).session, (await session.whoami()).session);
});

onBothStores('list_changed comes ahead of the next streamed result', async (_, start) => {
  const server = await typescript();
  const edges = await start({ servers: [server] });
  const session = await initialize(edges, { via: edges[0] });
  assert.deepEqual(changedLists((await session.call()).messages), []);

  await server.control('forget');
  const { messages } = await session.call();
  assert.deepEqual(changedLists(messages), LISTS_CHANGED);
  assert.ok(messages.at(-1).result);
  await waitFor(async () => (await session.call()).messages.length === 1, 'a bare result');
});

onBothStores('only advertised lists are announced, on the stream', async (lab, start) => {
  const capabilities = { tools: { listChanged: true }, prompts: {}, logging: {} };
  const server = await lab.typescript({ capabilities, json: true });
  const edges = await start({ servers: [server] });
  const session = await initialize(edges);
  const stream = await session.listen({ via: edges[0] });

  await server.control('forget');
  const { session: renewed } = await session.whoami({ via: edges.at(-1) });
  await waitFor(() => server.ledger.events('stream-open', { session: renewed })[0]);
  await server.control('notify', { data: 'last' });
  await stream.waitForMessage('notifications/message');
  await stream.waitForMessage('notifications/tools/list_changed');
  assert.deepEqual(changedLists(stream.messages), ['notifications/tools/list_changed']);
});

onBothStores("a client's stream stays open while its server dies", async (lab, start) => {
  const servers = await times(2, () => lab.typescript());
  const peer = await connect(await start({ servers }));
  const { server } = await peer.call();
  const [home, other] = servers[0].name === server ? servers : [...servers].reverse();
  await waitFor(() => home.ledger.streams().open === 1);

  await home.kill();
  await waitFor(() => other.ledger.streams().open === 1, 'the stream to move with no call');
  await other.control('notify', { data: 'moved' });
  await waitFor(() => peer.notifications.some(({ params }) => params?.data === 'moved'));
  await waitFor(() => changedLists(peer.notifications).length === 3);

  assert.equal((await peer.call()).server, other.name);
  assert.equal(peer.fetch.requests.filter(({ method }) => method === 'GET').length, 1);
  assert.deepEqual(peer.errors, []);
});

onOneStore("the old session's Last-Event-ID does not reach the new one", async (lab, start) => {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }));

  loseSessions(server);
  const stream = await session.listen({ headers: { 'last-event-id': 'old-41' } });
  const gets = () => server.requests.filter(({ method }) => method === 'GET');
  await waitFor(() => gets().length === 2);
  assert.deepEqual(
    [stream.status, ...gets().map(({ headers }) => headers['last-event-id'])],
    [200, 'old-41', undefined],
  );
});

test('what another edge is told before Redis has the session is replayed too', async (lab) => {
  const site = { backend: await typescript(), upstream: 'mcp_recover on;' };
  const { redis, server, relay, near, far } = await setUpRelayed(lab, '30s', site);
  const commands = await redis.monitor();

  // An edge waits only so long for the first write, which a busy machine can use up.
  const session = await waitFor(async () => {
    const [began, catchUp] = [Date.now(), relay.delay()];
    const answer = await request(near, { body: initializeRequest() });
    const each = new Session(far, { id: answer.sessionId });
    const label = (await answer.logged()).mcp_session;

    let answered;
    const subscribing = subscribe(each, 'file:///a').then(() => (answered = true));
    const reads = () => commands.filter((line) => RegExp(`"${label}\\w+" "c\\w*"$`).test(line));
    await waitFor(() => answered || reads().length > 1, 'its answer, or a second read');
    if (answered) await stored(lab, 'file:///a');
    catchUp();
    await waitFor(async () => (await redis.keys(`*:s:${label}*`)).length, 'the record');
    const inTime = Date.now() - began < 400;
    await subscribing;
    return inTime && each;
  }, 'a write that is only a little late');

  await server.control('forget');
  assert.deepEqual((await session.call('state')).value.subscriptions, ['file:///a']);
});

test('an edge that starts later recovers a session that it never saw', async (lab) => {
  const server = await typescript();
  const redis = await lab.redis();
  const first = await twoEdges(lab, { servers: [server], redis });
  const { session } = await placed(first, [server]);
  await subscribe(session, 'file:///a');
  await Promise.all(first.map((edge) => edge.stop()));

  await server.control('forget');
  const [via] = await twoEdges(lab, { servers: [server], redis });
  assert.deepEqual((await session.call('state', {}, { via })).value.subscriptions, ['file:///a']);
});
