// An HTTP+SSE server (2024-11-05) on the official TypeScript SDK 1.x. Settings: `stream` and
// `endpoint`, the paths of its GET and its POSTs.
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { SSEServerTransport } from '@modelcontextprotocol/sdk/server/sse.js';
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { record, serve, settings, toolResult } from './host.js';

const { stream = '/mcp', endpoint = '/mcp/messages' } = settings;
const sessions = new Map();

async function openSession(res) {
  const transport = new SSEServerTransport(endpoint, res);
  const session = transport.sessionId;
  const server = new Server({ name: settings.name, version: '1' }, { capabilities: { tools: {} } });

  server.setRequestHandler(ListToolsRequestSchema, () => ({
    tools: [{ name: 'whoami', inputSchema: { type: 'object' } }],
  }));
  server.setRequestHandler(CallToolRequestSchema, ({ params: { name, arguments: args } }) => {
    record('call', { tool: name, tag: args.tag, session });
    return toolResult(session);
  });
  sessions.set(session, transport);
  record('open', { session });
  res.on('close', () => {
    sessions.delete(session);
    record('close', { session });
  });
  await server.connect(transport);
}

function handle(req, res, message) {
  const { pathname, searchParams } = new URL(req.url, 'http://localhost');
  if (req.method === 'GET' && pathname === stream) return openSession(res);
  if (pathname === stream) return res.writeHead(405).end();
  if (pathname !== endpoint) return res.writeHead(404).end('No such path');

  const transport = sessions.get(searchParams.get('sessionId'));
  if (!transport) return res.writeHead(404).end('Session not found');
  return transport.handlePostMessage(req, res, message);
}

serve(handle, { forget: () => sessions.clear() });
