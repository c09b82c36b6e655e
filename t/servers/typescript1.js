// A Streamable HTTP server on the official TypeScript SDK 1.x; t/README.md lists its options.
import { randomUUID } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import * as types from '@modelcontextprotocol/sdk/types.js';
import { AjvJsonSchemaValidator } from '@modelcontextprotocol/sdk/validation/ajv';
import { record, refuse, serve, settings, toolResult } from './host.js';

const sessions = new Map();
const jsonSchemaValidator = new AjvJsonSchemaValidator();

const capabilities = settings.capabilities ?? {
  tools: { listChanged: true },
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
  logging: {},
};

const logMessage = (data) => ({ method: 'notifications/message', params: { level: 'info', data } });

async function released(tag = 'default') {
  while (!fs.existsSync(path.join(settings.dir, `release-${tag}`))) await sleep(20);
}

/** Asks the client, on the call's own stream, or with `standalone` on the GET stream. */
const ask =
  (send) =>
  async ({ standalone }, { server, extra }) => ({
    answer: await send(server, standalone ? {} : { relatedRequestId: extra.requestId }),
  });

const tools = {
  whoami: () => ({}),
  echo: ({ text }) => ({ text }),
  block: ({ tag }) => released(tag),
  sleep: ({ ms = settings.ms }) => sleep(ms),
  state: (args, { server, state }) => ({ ...state, client: server.getClientVersion() }),
  use_env: ({ env = 'staging' }, { state }) => ({ env: (state.env = env) }),

  /** Acts on what an earlier use_env of the session chose, or else on production. */
  wipe(args, { state: { env = 'production' } }) {
    record('call', { tool: `wipe ${env}` });
    return { wiped: env };
  },

  async progress({ steps = 3, block, tag }, { extra }) {
    const progressToken = extra._meta?.progressToken ?? 0;
    for (let progress = 1; progress <= steps; progress++) {
      const params = { progressToken, progress, total: steps };
      await extra.sendNotification({ method: 'notifications/progress', params });
    }
    if (block) await released(tag);
  },

  async notify({ text = 'hello', count = 1 }, { server }) {
    for (let index = 0; index < count; index++) {
      await server.notification(logMessage({ text, index }));
    }
  },

  /** Closes the call's stream, so that the client must resume it. Needs `eventStore`. */
  async pause({ tag }, { extra }) {
    extra.closeSSEStream();
    await released(tag);
  },

  sample: ask((server, options) => {
    const messages = [{ role: 'user', content: { type: 'text', text: 'ping' } }];
    return server.createMessage({ messages, maxTokens: 10 }, options);
  }),
  elicit: ask((server, options) => {
    const requestedSchema = { type: 'object', properties: { name: { type: 'string' } } };
    return server.elicitInput({ message: 'Your name?', requestedSchema }, options);
  }),
  roots: ask((server, options) => server.listRoots({}, options)),
};

function createServer() {
  const info = { name: settings.name, version: '1' };
  const server = new Server(info, { capabilities, jsonSchemaValidator });
  const state = { level: null, subscriptions: [] };
  const on = (capability, name, handler) => {
    if (!capabilities[capability]) return;
    server.setRequestHandler(
      types[`${name}RequestSchema`],
      async ({ params }, extra) => (await handler(params, extra)) ?? {},
    );
  };

  on('tools', 'ListTools', () => ({
    tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: 'object' } })),
  }));
  on('tools', 'CallTool', async ({ name, arguments: args = {} }, extra) => {
    record('call', { tool: name, tag: args.tag, session: extra.sessionId });
    if (name === 'fail') return { content: [{ type: 'text', text: 'It failed' }], isError: true };
    return toolResult(extra.sessionId, await tools[name](args, { server, state, extra }));
  });
  on('prompts', 'ListPrompts', () => ({ prompts: [] }));
  on('resources', 'ListResources', () => ({ resources: [] }));
  on('resources', 'Subscribe', ({ uri }) => void state.subscriptions.push(uri));
  on('resources', 'Unsubscribe', ({ uri }) => {
    state.subscriptions = state.subscriptions.filter((other) => other !== uri);
  });
  on('logging', 'SetLevel', ({ level }) => void (state.level = level));
  return server;
}

function createEventStore() {
  const events = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message }) - 1),
    async replayEventsAfter(lastId, { send }) {
      const { stream } = events[lastId];
      for (let id = Number(lastId) + 1; id < events.length; id++) {
        if (events[id].stream === stream) await send(String(id), events[id].message);
      }
      return stream;
    },
  };
}

async function createTransport() {
  const server = createServer();
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: settings.stateless ? undefined : randomUUID,
    enableJsonResponse: settings.json,
    eventStore: settings.eventStore ? createEventStore() : undefined,
    onsessioninitialized(session) {
      sessions.set(session, { server, transport });
      record('open', { session });
    },
    ...settings.transport,
  });
  transport.onclose = () => {
    if (sessions.delete(transport.sessionId)) record('close', { session: transport.sessionId });
  };
  await server.connect(transport);
  return transport;
}

const daemon = settings.daemon && (await createTransport());

const sessionless = settings.sessionless && (await import('./sessionless.js')).handle;

async function handle(req, res, message) {
  if (sessionless && req.headers['mcp-protocol-version'] === '2026-07-28') {
    return sessionless(req, res, message);
  }

  const id = req.headers['mcp-session-id'];
  let transport = daemon || sessions.get(id)?.transport;

  if (settings.stateless) {
    transport = await createTransport();
    res.on('close', () => transport.close());
  } else if (!transport && id) {
    return refuse(res, 404, -32001, 'Session not found');
  }
  await (transport ?? (await createTransport())).handleRequest(req, res, message);
}

/** Applies an action to the session that `args.session` names, or to all. */
const each = (action) => async (args) => {
  const chosen = args.session ? [sessions.get(args.session)] : [...sessions.values()];
  await Promise.all(chosen.map((session) => action(session, args)));
};

const controls = {
  notify: each(({ server }, { data }) => server.notification(logMessage(data))),
  closeStreams: each(({ transport }) => transport.closeStandaloneSSEStream()),
  forget: each(({ transport }) => transport.close()),
  configure: (changes) => void Object.assign(settings, changes),
};

serve(handle, controls);
