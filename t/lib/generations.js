// Servers and raw requests of the protocol's oldest and newest generations.
import { Backend, pythonBinary, TypeScriptBackend } from './backends.js';
import { open, request, rpc, toolCall } from './client.js';
import { Process } from './process.js';
import { repoPath, rotate, waitFor } from './util.js';

class PythonVariant extends Backend {
  spawn() {
    const args = [repoPath('t/servers/python_variants.py'), this.settings];
    return new Process(pythonBinary(), args, { log: this.log });
  }
}

/** Starts t/servers/legacy.js, subscriptions.js, tasks.js or conformance.js. */
export const nodeServer = (lab, program, options) =>
  lab.start(TypeScriptBackend, program, { ...options, program });

/** Starts t/servers/python_variants.py, which keeps no ledger. */
export const pythonServer = (lab, variant, options) =>
  lab.start(PythonVariant, variant, { ...options, variant });

export const PROBING = { versionNegotiation: { mode: 'auto' } };

/** The options of request() for a message of revision 2026-07-28, from a client with tasks. */
export function sessionless(method, params = {}, { headers, ...options } = {}) {
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientInfo': { name: 'raw', version: '1' },
    'io.modelcontextprotocol/clientCapabilities': {
      elicitation: { form: {} },
      extensions: { 'io.modelcontextprotocol/tasks': {} },
    },
  };
  const mirrored = {
    'mcp-protocol-version': '2026-07-28',
    'mcp-method': method,
    'mcp-name': params.name ?? params.taskId,
  };
  return {
    body: rpc(method, { ...params, _meta }),
    headers: { ...mirrored, ...headers },
    ...options,
  };
}

/** Three of t/servers/tasks.js, one for each way of answering. */
export const taskServers = (lab) =>
  Promise.all(
    ['json', 'sse', 'auto'].map((responseMode) =>
      nodeServer(lab, 'tasks', { handler: { responseMode } }),
    ),
  );

export const workCall = (args, options) =>
  sessionless('tools/call', { name: 'work', arguments: args }, options);

export const createTask = async (edge, args = {}, options = {}) =>
  (await request(edge, workCall(args, options))).message.result.taskId;

export const pollTask = (edge, taskId, options) =>
  request(edge, sessionless('tasks/get', { taskId }, options));

/** A backend whose results are the tool's arguments over those of a new task. */
export const scriptedTasks = (lab) =>
  lab.scripted((exchange) => {
    const { arguments: args, taskId } = exchange.message.params;
    const created = { resultType: 'task', taskId: args?.id, ttlMs: null, ...args };
    exchange.result(args ? created : { resultType: 'complete', taskId });
  });

/** Sends the GET of the HTTP+SSE transport; resolves at the headers. */
export const legacyGet = (edge, options = {}) =>
  open(edge, { ...options, headers: { accept: 'text/event-stream', ...options.headers } });

/** An HTTP+SSE session whose stream is on the first edge, and whose POSTs alternate. */
export async function legacySession(edges, options = {}) {
  const stream = await legacyGet([edges].flat()[0], options);
  const { data: endpoint } = await waitFor(
    () => stream.events.find(({ event }) => event === 'endpoint'),
    `the endpoint event after status ${stream.status}`,
  );
  const next = rotate(edges, 1);

  const post = (changes = {}) =>
    request(changes.via ?? next(), { ...options, path: endpoint, body: toolCall(), ...changes });

  /** Resolves to what the tool returned on the stream. */
  async function call(changes) {
    const body = changes?.body ?? toolCall();
    const { status, text } = await post({ ...changes, body });
    if (status !== 202) throw new Error(`the POST failed: ${status} ${text}`);
    const { result } = await stream.waitForMessage(({ id }) => id === body.id);
    return JSON.parse(result.content[0].text);
  }

  return { stream, endpoint, post, call };
}
