// OHIF calls this before it starts, and takes the extension and the mode as they are.
globalThis.config = async () => {
  const { extension, mode } = await import("/ohif/proxyseg-mode/mode.js");
  // The stock MONAI Label panel looks here for its server, and would otherwise assume port 8000.
  document.cookie = `MONAILABEL_SERVER_URL=${location.origin}/; path=/; SameSite=Lax`;
  return {
    routerBasename: "/ohif/",
    showStudyList: true,
    extensions: [extension],
    modes: [mode],
    showLoadingIndicator: true,
    showCPUFallbackMessage: true,
    strictZSpacingForVolumeViewport: true,
    useSharedArrayBuffer: "FALSE",
    investigationalUseDialog: { option: "never" },
    defaultDataSourceName: "dicomweb",
    dataSources: [{
      namespace: "@ohif/extension-default.dataSourcesModule.dicomweb",
      sourceName: "dicomweb",
      configuration: {
        name: "ProxySeg",
        friendlyName: "ProxySeg",
        qidoRoot: `${location.origin}/dicomweb`,
        wadoRoot: `${location.origin}/dicomweb`,
        imageRendering: "wadors",
        thumbnailRendering: "wadors",
        qidoSupportsIncludeField: true,
        supportsWildcard: true,
        enableStudyLazyLoad: true,
      },
    }],
  };
};
