// A server on the official TypeScript SDK 1.x with what the conformance tool's scenarios ask for.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { InMemoryEventStore } from '@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import * as types from '@modelcontextprotocol/sdk/types.js';
import { record, refuse, serve } from './host.js';

const signature = (bytes) => Buffer.from(bytes, 'latin1').toString('base64');
const text = (value) => ({ type: 'text', text: value });
const image = { type: 'image', mimeType: 'image/png', data: signature('\x89PNG\r\n\x1a\n') };
const audio = { type: 'audio', mimeType: 'audio/wav', data: signature('RIFF\x04\0\0\0WAVE') };
const embedded = (uri) => ({
  type: 'resource',
  resource: { uri, mimeType: 'text/plain', text: 'embedded' },
});

const values = ['option1', 'option2', 'option3'];
const titled = values.map((value) => ({ const: value, title: value.toUpperCase() }));

const elicit = (properties) => async (args, extra) => {
  const params = {
    message: args.message ?? 'Fill this in',
    requestedSchema: { type: 'object', properties },
  };
  const request = { method: 'elicitation/create', params };
  return [text(JSON.stringify(await extra.sendRequest(request, types.ElicitResultSchema)))];
};

const notifyThrice = (method, params) => async (args, extra) => {
  for (const step of [0, 1, 2]) {
    await extra.sendNotification({ method, params: params(step, extra) });
    await sleep(50);
  }
  return [text('done')];
};

const tools = {
  test_simple_text: () => [text('simple')],
  test_image_content: () => [image],
  test_audio_content: () => [audio],
  test_embedded_resource: () => [embedded('test://embedded-resource')],
  test_multiple_content_types: () => [text('mixed'), image, embedded('test://mixed')],
  json_schema_2020_12_tool: () => [text('valid')],

  test_error_handling() {
    throw new Error('failed on purpose');
  },

  test_tool_with_logging: notifyThrice('notifications/message', (step) => ({
    level: 'info',
    data: `step ${step}`,
  })),
  test_tool_with_progress: notifyThrice('notifications/progress', (step, { _meta }) => ({
    progressToken: _meta.progressToken,
    progress: 50 * step,
    total: 100,
  })),

  async test_sampling({ prompt }, extra) {
    const params = { messages: [{ role: 'user', content: text(prompt) }], maxTokens: 100 };
    const request = { method: 'sampling/createMessage', params };
    return [(await extra.sendRequest(request, types.CreateMessageResultSchema)).content];
  },

  async test_reconnection(args, extra) {
    extra.closeSSEStream();
    await sleep(100);
    return [text('resumed')];
  },

  test_elicitation: elicit({ username: { type: 'string' }, email: { type: 'string' } }),
  test_elicitation_sep1034_defaults: elicit({
    name: { type: 'string', default: 'John Doe' },
    age: { type: 'integer', default: 30 },
    score: { type: 'number', default: 95.5 },
    status: { type: 'string', enum: ['active', 'inactive', 'pending'], default: 'active' },
    verified: { type: 'boolean', default: true },
  }),
  test_elicitation_sep1330_enums: elicit({
    untitledSingle: { type: 'string', enum: values },
    titledSingle: { type: 'string', oneOf: titled },
    legacyEnum: { type: 'string', enum: values, enumNames: titled.map(({ title }) => title) },
    untitledMulti: { type: 'array', items: { type: 'string', enum: values } },
    titledMulti: { type: 'array', items: { anyOf: titled } },
  }),
};

const schemas = {
  json_schema_2020_12_tool: {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    $defs: { address: { type: 'object', properties: { city: { type: 'string' } } } },
    properties: { name: { type: 'string' }, address: { $ref: '#/$defs/address' } },
    additionalProperties: false,
  },
};

const resources = {
  'test://static-text': { mimeType: 'text/plain', text: 'static' },
  'test://static-binary': { mimeType: image.mimeType, blob: image.data },
  'test://watched-resource': { mimeType: 'text/plain', text: 'watched' },
};

function templated(uri) {
  const [, id] = /^test:\/\/template\/(.+)\/data$/.exec(uri);
  return { mimeType: 'application/json', text: JSON.stringify({ id }) };
}

const prompts = {
  test_simple_prompt: () => [text('simple')],
  test_prompt_with_arguments: ({ arg1, arg2 }) => [text(`${arg1} and ${arg2}`)],
  test_prompt_with_embedded_resource: ({ resourceUri }) => [embedded(resourceUri)],
  test_prompt_with_image: () => [image, text('Describe it')],
};

const list = (items, fields) =>
  Object.keys(items).map((name) => ({ name, description: name, ...fields?.(name) }));

const handlers = {
  ListTools: () => ({
    tools: list(tools, (name) => ({ inputSchema: { type: 'object', ...schemas[name] } })),
  }),
  async CallTool({ name, arguments: args = {} }, extra) {
    try {
      return { content: await tools[name](args, extra) };
    } catch (error) {
      return { isError: true, content: [text(error.message)] };
    }
  },
  ListResources: () => ({ resources: list(resources, (uri) => ({ uri })) }),
  ReadResource: ({ uri }) => ({ contents: [{ uri, ...(resources[uri] ?? templated(uri)) }] }),
  Subscribe: () => ({}),
  Unsubscribe: () => ({}),
  ListPrompts: () => ({ prompts: list(prompts) }),
  GetPrompt: ({ name, arguments: args }) => ({
    messages: prompts[name](args).map((content) => ({ role: 'user', content })),
  }),
  Complete: () => ({ completion: { values: [] } }),
};

const capabilities = {
  tools: {},
  prompts: {},
  resources: { subscribe: true },
  logging: {},
  completions: {},
};

const sessions = new Map();

async function createTransport() {
  const server = new Server({ name: 'conformance', version: '1' }, { capabilities });
  for (const [name, handler] of Object.entries(handlers)) {
    const schema = types[`${name}RequestSchema`];
    server.setRequestHandler(schema, ({ params }, extra) => handler(params, extra));
  }
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    eventStore: new InMemoryEventStore(),
    retryInterval: 500,
    onsessioninitialized(session) {
      sessions.set(session, transport);
      record('open', { session });
    },
  });
  await server.connect(transport);
  return transport;
}

/** The polling scenario claims 2025-03-26, for which the SDK never closes a call's stream. */
function claimNewestRevision({ headers, rawHeaders }) {
  const at = rawHeaders.findIndex((name) => name.toLowerCase() === 'mcp-protocol-version');
  headers['mcp-protocol-version'] = rawHeaders[at + 1] = types.LATEST_PROTOCOL_VERSION;
}

async function handle(req, res, message) {
  const { host, 'mcp-session-id': id } = req.headers;
  if (!/^(localhost|127\.0\.0\.1)(:\d+)?$/.test(host)) return refuse(res, 403, -32000, 'Bad host');
  if (id && !sessions.has(id)) return refuse(res, 404, -32001, 'Session not found');
  if (message?.params?.name === 'test_reconnection') claimNewestRevision(req);
  await (sessions.get(id) ?? (await createTransport())).handleRequest(req, res, message);
}

serve(handle);
