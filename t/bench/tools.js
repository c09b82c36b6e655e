// The CPU that rules add to a list of 1,000 tools, half of which they deny.
import { sessionless } from '../lib/generations.js';
import { request } from '../lib/client.js';
import { range, times } from '../lib/util.js';
import { cpuTime, LOAD_CORE, median, run, startModule, startNginx } from './lib/rig.js';

const TOOLS = 1000;
const ROUNDS = 7;
const LISTS = 100;

const RULES = `${range(8)
  .map((i) => `mcp_deny_tool other_${i};`)
  .join(' ')}
  mcp_allow_tool ~^read_; mcp_deny_tool all;`;

const tool = (i) => ({
  name: `${i % 2 ? 'read' : 'write'}_record_${i}`,
  description: 'Works on one "record" of the store, and says what has become of it. '.repeat(3),
  inputSchema: {
    type: 'object',
    properties: Object.fromEntries(
      range(5).map((n) => [`field_${n}`, { type: 'string', description: 'A field of the record' }]),
    ),
    required: ['field_0'],
  },
});

const list = JSON.stringify({
  result: { tools: range(TOOLS).map(tool), ttlMs: 1000, cacheScope: 'public' },
  jsonrpc: '2.0',
  id: 1,
});

/** Milliseconds of CPU for each list. */
async function cost(lab, edge, wanted) {
  const target = { lab, url: `http://${edge.address}/mcp` };
  const ask = async () => {
    const { length } = (await request(target, sessionless('tools/list'))).message.result.tools;
    if (length !== wanted) throw new Error(`${length} tools were listed, not ${wanted}`);
  };
  const before = cpuTime(edge);
  await times(LISTS, ask, 1);
  return (cpuTime(edge) - before) / LISTS / 1000;
}

const listing = (type, body) => async (lab, name) => {
  const backend = await startNginx(lab, {
    cores: LOAD_CORE,
    http: (service) => `server {
      listen ${service.address}; default_type ${type};
      location = /list { alias ${service.file('list', body)}; }
      location / { error_page 418 =200 /list; return 418; }
    }`,
  });
  const servers = [{ address: backend.address }];
  const open = await startModule(lab, { servers });
  const ruled = await startModule(lab, { servers }, { location: RULES });
  const round = async () => [await cost(lab, open, TOOLS), await cost(lab, ruled, TOOLS / 2)];
  const rounds = await times(ROUNDS, round, 1);
  const [without, within] = [0, 1].map((i) => median(rounds.map((each) => each[i])).toFixed(2));

  console.log(
    `${name.padEnd(6)} ${within} ms with rules, ${without} ms without; ${body.length} bytes`,
  );
};

await run({
  json: listing('application/json', list),
  sse: listing('text/event-stream', `event: message\ndata: ${list}\n\n`),
});
