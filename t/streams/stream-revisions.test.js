// What the module adds to a stream in a revision that has no events without data.
import { assert, initialize, parseEvents, test, toolCall, waitFor } from '../lib/harness.js';
import { beats, ended, logMessage, oneEdge, scriptedGets } from '../lib/streams.js';

const PARSING = ['python-httpx/0.28.1', 'Go-http-client/1.1'];

/** Python's parser makes an event of a block that has an id or a retry, or follows an id. */
function assertOnlyMessages(text) {
  let hasId = false;
  for (const block of parseEvents(text)) {
    hasId ||= 'id' in block;
    if (hasId || 'retry' in block || 'data' in block) {
      assert.match(block.data ?? '', /^\{"jsonrpc":"2.0",.*\}$/, text);
    }
  }
}

const withId = `id: 1\ndata: ${JSON.stringify(logMessage('one'))}\n\n`;

for (const [agent, revision] of [
  ['node', '2025-06-18'],
  ['node', undefined],
  ...PARSING.map((name) => [name, '2025-06-18']),
]) {
  const headers = { 'user-agent': agent, 'mcp-protocol-version': revision };
  const who = `${agent} in ${revision ?? 'the revision that has no header'}`;

  test(`${who} gets no empty event on a GET`, async (lab) => {
    const server = await scriptedGets(lab);
    const [edge] = await oneEdge(lab, { servers: [server], location: 'mcp_keep_streams off;' });
    const session = await initialize(edge, { headers });
    const replaced = await session.listen();
    const stream = await session.listen();
    await ended(replaced, 'stream_replaced');
    (await server.get(1)).res.write(withId);
    await stream.waitForMessage();
    await beats(stream);
    await edge.reload();
    await ended(stream, 'stream_shutdown');

    for (const { text } of [replaced, stream]) assertOnlyMessages(text);
    assert.match(replaced.text, /^retry: 300000$/m);
    assert.match(stream.events.at(-1).id, PARSING.includes(agent) ? /^ngx-mcp-l.{8}1$/ : /^1$/);
  });

  test(`${who} gets no empty event on a call`, async (lab) => {
    const server = await lab.scripted();
    const [edge] = await oneEdge(lab, { servers: [server] });
    const session = await initialize(edge, { headers });
    server.handler = (x) => (x.stream(), x.res.write(withId));
    const call = await session.open({ body: toolCall() });
    await waitFor(() => call.messages.length);
    await beats(call);
    server.requests.at(-1).res.end();
    assertOnlyMessages((await call.done).text);
    assert.match(call.text, /^retry: 1000$/m);
  });
}
