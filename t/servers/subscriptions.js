// The official TypeScript SDK 2.x, with each subscriptions/listen in the ledger under its request id.
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { record, serve, settings, toolResult } from './host.js';

function createServer() {
  const server = new McpServer({ name: settings.name, version: '1' });
  server.registerTool('whoami', {}, () => toolResult());
  return server;
}

let handler = createMcpHandler(createServer);

function handle(req, res, message) {
  if (message?.method === 'subscriptions/listen') {
    const { writeHead } = res;
    res.writeHead = (...args) => {
      record('stream-open', { session: message.id });
      res.on('close', () => record('stream-close', { session: message.id }));
      return writeHead.apply(res, args);
    };
  }
  return toNodeHandler(handler)(req, res, message);
}

serve(handle, {
  toolsChanged: () => handler.notify.toolsChanged(),
  configure: (changes) => void Object.assign(settings, changes),

  /** Ends every subscription with its closing result, as at a graceful shutdown. */
  async closeStreams() {
    const old = handler;
    handler = createMcpHandler(createServer);
    await old.close();
  },
});
