// $mcp_result of a response that is written in an unusual way.
import { assert, initialize, test } from '../lib/harness.js';

const escaped = (word) => `\\u00${word.charCodeAt(0).toString(16)}${word.slice(1)}`;

const RESPONSES = {
  ok: (text) => ({ result: { text, isError: false } }),
  error: (text) => ({ error: { data: text, code: -32000, message: 'No' } }),
  tool_error: (text) => ({ result: { text, isError: true } }),
  input_required: (text) => ({ result: { text, resultType: 'input_required' } }),
};

/** Each token is on a line of its own, with other fields between them. */
const inLines = (end) => (json) =>
  json
    .match(/"[^"]*"|[-\w]+|./g)
    .map((token) => `data: ${token}${end}: "}${end}database: }${end}`)
    .join('') + end;

const FORMS = {
  'lines that end in LF': inLines('\n'),
  'lines that end in CR': inLines('\r'),
  'lines that end in CRLF': inLines('\r\n'),
  escapes: (json) => `data: ${json.replace(/(?<=")[a-z]\w{1,20}(?=")/gi, escaped)}\n\n`,
};

test('a result is read through escapes, and through the lines of a large event', async (lab) => {
  const server = await lab.scripted();
  const upstream = 'mcp_call_metrics on;';
  const session = await initialize(
    await lab.edge({ servers: [server], upstream, log: ['mcp_result'] }),
  );

  for (const [form, write] of Object.entries(FORMS)) {
    for (const [result, response] of Object.entries(RESPONSES)) {
      for (const size of [1, 400_000]) {
        server.handler = (x) => {
          const message = { jsonrpc: '2.0', id: x.message.id, ...response('x'.repeat(size)) };
          x.stream();
          x.res.end(write(JSON.stringify(message)));
        };
        const entry = await (await session.call()).logged();
        assert.equal(entry.mcp_result, result, `${form}, ${size} bytes`);
      }
    }
  }
});
