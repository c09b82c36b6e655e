// mcp_call_metrics, and the variables that describe a call.
import { adminEdges, upstreamStatus } from '../lib/admin.js';
import { legacySession, nodeServer, sessionless, workCall } from '../lib/generations.js';
import {
  assert,
  connect,
  eventually,
  initialize,
  notification,
  open,
  range,
  request,
  rpc,
  shared,
  test,
  times,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { promtool, scrape } from '../lib/prometheus.js';

const log = ['mcp_name', 'mcp_result', 'mcp_error_code', 'mcp_traceparent', 'mcp_client_name'];
const COUNT = 'call_duration_seconds_count';

const real = shared((lab) =>
  times(2, (i) => lab.typescript({ sessionless: true, json: i === 1, eventStore: i === 0 })),
);

async function metered(lab, server, { names = '', upstream = '', ...options } = {}) {
  const directives = `mcp_call_metrics on ${names}; ${upstream}`;
  return (
    await adminEdges(lab, 1, { servers: [server], upstream: directives, log, ...options })
  )[0];
}

const counted = async (edge, labels) => (await scrape(edge)).value(COUNT, labels);

async function logged(answer) {
  const entry = await answer.logged();
  return `${entry.mcp_result} ${entry.mcp_error_code}`.trim();
}

const toolNames = async (edge) => (await upstreamStatus(edge)).tools.map(({ name }) => name).sort();

for (const [index, form] of ['SSE', 'JSON'].entries()) {
  test(`the log and the metrics name a slow tool and a failing one (${form})`, async (lab) => {
    const edge = await metered(lab, (await real())[index]);
    const session = await initialize(edge);
    assert.equal(await logged(await session.call('sleep', { ms: 250 })), 'ok');
    assert.equal(await logged(await session.call('fail')), 'tool_error');
    assert.equal(await logged(await session.call('progress')), 'ok');
    assert.equal(await logged(await session.post(rpc('no/such'))), 'error -32601');
    assert.equal(await logged(await session.post(notification('notifications/x'))), '');
    assert.equal(
      await logged(await request(edge, sessionless('tools/call', { name: 'echo', arguments: {} }))),
      'ok',
    );
    assert.equal((await edge.logged({ mcp_result: 'tool_error' })).mcp_name, 'fail');

    const { value, samples, text } = await scrape(edge);
    const series = samples.filter(({ name }) => name.endsWith(COUNT));
    assert.deepEqual(
      series
        .map(({ labels, value }) => `${labels.method} ${labels.name} ${labels.result} ${value}`)
        .sort(),
      [
        'initialize  ok 1',
        'other  error 1',
        'tools/call echo ok 1',
        'tools/call fail tool_error 1',
        'tools/call progress ok 1',
        'tools/call sleep ok 1',
      ],
    );
    assert.equal(value('call_duration_seconds_bucket', { name: 'sleep', le: '0.20' }), 0);
    assert.equal(value('call_duration_seconds_bucket', { name: 'sleep', le: '300.00' }), 1);
    assert.ok(value('call_duration_seconds_sum', { name: 'sleep' }) >= 0.24);
    assert.deepEqual(promtool(['check', 'metrics'], text), { ok: true, output: '' });
  });
}

test('a result is read wherever it is cut, however large, and the body is unchanged', async (lab) => {
  const large = JSON.stringify([{ type: 'text', text: '"isError":true\\'.repeat(100_000) }]);
  const results = {
    [`"result":{"content":${large},"isError":true}`]: 'tool_error',
    [`"result":{"content":${large},"structuredContent":{"isError":true}}`]: 'ok',
    '"result":{"isError" : false,"error":{"code":1}}': 'ok',
    '"result":{"inputRequests":{},"resultType":"input_required"}': 'input_required',
    '"result":{"task":{"taskId":"1"}}': 'task',
    '"result":null,"error":{"message":"a","code":-32000}': 'error -32000',
    '"error":"invalid_token"': 'none',
  };
  const server = await lab.scripted();
  const edge = await metered(lab, server);
  const session = await initialize(edge);

  for (const [members, expected] of Object.entries(results)) {
    const text = `{${members},"jsonrpc":"2.0","id":1}`;
    for (const [type, body] of [
      ['application/json', text],
      ['text/event-stream', `data: ${text}\n\n`],
    ]) {
      server.handler = (x) => {
        x.res.writeHead(200, { 'Content-Type': type }).write(body.slice(0, 17));
        setImmediate(() => x.res.end(body.slice(17)));
      };
      for (const answer of [
        await session.post(toolCall('a', {}, 1)),
        await request(edge, { body: toolCall('a', {}, 1) }),
      ]) {
        assert.ok(answer.text === body);
        assert.equal(await logged(answer), expected, `${type} ${members.slice(-40)}`);
      }
    }
  }
});

test('it holds no part of a response back, and reads one that waits in a file', async (lab) => {
  const server = await lab.scripted(() => {});
  const edge = await metered(lab, server);
  const opening = open(edge, { body: toolCall() });
  const { res } = await waitFor(() => server.requests[0]);
  res.writeHead(200, { 'Content-Type': 'application/json' });
  res.write(`{"result":{"text":"${'x'.repeat(1 << 20)}`);
  const answer = await opening;
  await waitFor(() => answer.body.length > 900_000);

  answer.source.pause();
  res.end(`${'x'.repeat(24 << 20)}","isError":true}}`);
  await edge.waitForLog('buffered to a temporary file');
  answer.source.resume();
  assert.equal(await logged(await answer.done), 'tool_error');
});

test('a call with no response counts as "none", and a task as one', async (lab) => {
  const server = await nodeServer(lab, 'tasks');
  const edge = await metered(lab, server);
  assert.equal(await logged(await request(edge, workCall({}))), 'task');
  await server.kill();
  assert.equal(await logged(await request(edge, workCall({}))), 'none');
  assert.equal(await counted(edge, { name: 'work', result: 'none' }), 1);
});

test('a response that comes on a stream is counted: HTTP+SSE, and a paused call', async (lab) => {
  const old = await metered(lab, await nodeServer(lab, 'legacy'), {
    server: 'mcp workers; location / { proxy_pass http://workers; }',
  });
  const client = await connect(old, { legacySse: true });
  await client.call('whoami');
  await eventually(() => counted(old, { name: 'whoami', result: 'ok' }), 1);
  const { name } = client.client._clientInfo;
  await waitFor(
    async () => (
      await client.call('whoami'),
      old.accessLog({ mcp_name: 'whoami', mcp_client_name: name }).length
    ),
  );
  await client.close();
  const stream = { request_method: 'GET', mcp_client_name: name };
  await old.logged({ ...stream, mcp_name: 'whoami', mcp_result: 'ok' });
  await old.logged({ ...stream, mcp_name: '', mcp_result: '' });
  assert.equal(await counted(old, { result: 'none' }), undefined);

  const [server] = await real();
  const edge = await metered(lab, server);
  const session = await initialize(edge);
  const paused = await session.call('pause', { tag: 'metered' });
  assert.equal(await logged(paused), '');
  await session.listen({ headers: { 'last-event-id': paused.events.at(-1).id } });
  server.release('metered');
  await eventually(() => counted(edge, { name: 'pause', result: 'ok' }), 1);
});

test('a POST of HTTP+SSE that fails counts once', async (lab) => {
  const server = await lab.scripted((x) =>
    x.method === 'GET'
      ? (x.stream(), x.res.write('event: endpoint\ndata: /mcp?s=1\n\n'))
      : x.reply(500),
  );
  const edge = await metered(lab, server);
  assert.equal(await logged(await (await legacySession(edge)).post()), 'none');
  assert.equal(await counted(edge), 1);
});

test('names that are listed, or succeed, take the place of those that only fail', async (lab) => {
  const server = await lab.scripted((x) =>
    x.result(
      x.rpc === 'tools/list'
        ? { tools: [{ inputSchema: { name: 'bad 9' }, name: 'broken' }] }
        : { isError: !x.message.params.name.startsWith('good') },
    ),
  );
  const edge = await metered(lab, server, { names: 'names=4' });
  const call = (...names) =>
    times(names.length, (i) => request(edge, { body: toolCall(names[i]) }), 1);

  await call('bad 1', 'bad 2');
  assert.deepEqual(await toolNames(edge), ['bad 1', 'other']);
  await call(...range(6).map((i) => `good ${i}`));
  assert.deepEqual(await toolNames(edge), ['good 0', 'good 1', 'good 2', 'good 3', 'other']);
  await request(edge, { body: rpc('tools/list') });
  await call('broken', 'bad 9');
  assert.deepEqual(await toolNames(edge), ['broken', 'good 0', 'good 1', 'good 2', 'other']);

  await edge.reload();
  assert.equal(await counted(edge, { name: 'broken', result: 'tool_error' }), 1);
  await edge.reload({ upstream: 'mcp_call_metrics on names=5;' });
  assert.equal(await counted(edge), undefined);
});

test('a label is text, and is never a URI, a task id or an unfit name', async (lab) => {
  const edge = await metered(lab, await lab.scripted());
  const odd = 'é "a" \\ {b}';
  const bodies = [
    ...[odd, 'other', 'a\nb', 'x'.repeat(129), ''].map((name) => toolCall(name)),
    Buffer.from(JSON.stringify(toolCall('\xff\xed\xa0\x80')), 'latin1'),
    Buffer.from(JSON.stringify(toolCall('\xed\xa0\x80')), 'latin1'),
    rpc('resources/read', { uri: 'file:///a' }),
    rpc('tasks/get', { taskId: 'a' }),
    rpc('prompts/get', { name: 'greet' }),
  ];
  for (const body of bodies) await request(edge, { body });
  const { samples, text } = await scrape(edge);
  const names = samples.filter(({ name }) => name.endsWith(COUNT)).map(({ labels }) => labels.name);
  assert.deepEqual(names.sort(), ['', '', 'greet', 'other', odd]);
  assert.deepEqual(promtool(['check', 'metrics'], text), { ok: true, output: '' });
});

test('$mcp_traceparent has a valid value or none, and $mcp_result needs the directive', async (lab) => {
  const edge = await lab.edge({ servers: [await lab.scripted()], log });
  const valid = `00-${'a1'.repeat(16)}-${'b2'.repeat(8)}-01`;
  const values = [
    [valid, valid],
    [`01${valid.slice(2)}-more`, `01${valid.slice(2)}`],
    ...[
      `${valid}-more`,
      `ff${valid.slice(2)}`,
      valid.toUpperCase(),
      valid.slice(1),
      valid.replaceAll('a1', '00'),
      valid.replaceAll('b2', '00'),
      5,
    ].map((value) => [value, '']),
  ];
  for (const [traceparent, expected] of values) {
    const entry = await (
      await request(edge, { body: rpc('ping', { _meta: { traceparent } }) })
    ).logged();
    assert.deepEqual([entry.mcp_traceparent, entry.mcp_result], [expected, '']);
  }
});
